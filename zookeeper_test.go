package kiruna_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/internal/test/testenv"
	"github.com/kiruna-sdk/kiruna/internal/test/zktest"
)

const electionPath = "/aurora/scheduler"

// electedCluster is a fake cluster of three schedulers, and a client that has to find the leader by itself.
type electedCluster struct {
	*auroratest.Server
	t      testing.TB
	ctx    context.Context
	client *kiruna.Client
}

func startElectedCluster(t testing.TB, ensemble *zktest.Server, path string, find kiruna.Option) *electedCluster {
	t.Helper()
	return connectToCluster(t, auroratest.Start(t, auroratest.WithEndpoints(3), auroratest.WithZooKeeper(path, ensemble.Addr)), find)
}

func connectToCluster(t testing.TB, srv *auroratest.Server, find kiruna.Option) *electedCluster {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	e := &electedCluster{Server: srv, t: t, ctx: ctx}
	var err error
	e.client, err = kiruna.NewClient(find, kiruna.WithPollInterval(20*time.Millisecond))
	rig.OK(e.t, err)
	t.Cleanup(func() { rig.OK(e.t, e.client.Close()) })
	return e
}

// replaceLeader kills the leader, so that it redirects nobody, and has the next scheduler take over.
func (e *electedCluster) replaceLeader() {
	e.t.Helper()
	old := e.Leader()
	next := (old + 1) % len(e.URLs)
	e.Stop(old)
	rig.OK(e.t, e.Restart(next))
	rig.OK(e.t, e.Elect(next))
}

func (e *electedCluster) wantLeaderFound() {
	e.t.Helper()
	got, err := e.client.Leader(e.ctx)
	rig.OK(e.t, err)
	if want := e.URLs[e.Leader()]; got != want {
		e.t.Fatalf("the client found leader %s, want %s", got, want)
	}
}

func TestZooKeeperRolloutRidesOutFailures(t *testing.T) {
	t.Parallel()
	ensemble := zktest.Start(t)
	e := startElectedCluster(t, ensemble, electionPath, kiruna.WithZooKeeper(electionPath, ensemble.Addr))
	request, err := kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 8, CPU: 1, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till"}},
		Update:    kiruna.Update{Batches: []int{1, 2, 4, 1}, AutoPause: true, Watch: 50 * time.Millisecond},
	}.UpdateRequest()
	rig.OK(e.t, err)
	key, err := e.client.StartJobUpdate(e.ctx, request, "")
	rig.OK(e.t, err)

	var onlookers errgroup.Group
	onlookers.Go(func() error { _, err := e.client.MonitorJobUpdate(e.ctx, key); return err })
	onlookers.Go(func() error { _, err := e.client.MonitorInstances(e.ctx, key.Job, 8); return err })

	for batch, step := range []struct {
		updated                   int
		whilePaused, whileRolling func()
	}{
		{1, e.replaceLeader, e.replaceLeader},
		{3, ensemble.Stop, func() { e.replaceLeader(); ensemble.Restart() }},
		{7, ensemble.Restart, func() { e.Failover(300 * time.Millisecond) }},
	} {
		p, err := e.client.MonitorAutoPausedUpdate(e.ctx, key)
		rig.OK(e.t, err)
		if !p.AutoPaused || p.Batch != batch+1 || p.Updated != step.updated {
			t.Fatalf("got %v, want a pause after batch %d with %d updated", p, batch+1, step.updated)
		}
		step.whilePaused()
		rig.OK(e.t, e.client.ApproveBatch(e.ctx, p))
		step.whileRolling()
	}
	rig.OK(e.t, onlookers.Wait())
	if tasks := e.Tasks(); len(tasks) != 8 {
		t.Errorf("the rollout made %d tasks, want 8", len(tasks))
	}
}

func TestZooKeeperAddressForms(t *testing.T) {
	t.Parallel()
	ensemble := zktest.Start(t)
	host, portText, _ := net.SplitHostPort(ensemble.Addr)
	port, err := strconv.Atoi(portText)
	if err != nil {
		t.Fatal(err)
	}
	auroratest.Start(t, auroratest.WithZooKeeper(electionPath, ensemble.Addr)) // another cluster, outside the chroot
	srv := auroratest.Start(t, auroratest.WithZooKeeper("/prod"+electionPath, ensemble.Addr))

	for name, find := range map[string]kiruna.Option{
		"chroot":          kiruna.WithZooKeeper(electionPath, ensemble.Addr+"/prod"),
		"one server down": kiruna.WithZooKeeper(electionPath, testenv.FreeAddr(t)+","+ensemble.Addr+"/prod"),
		"port in zk":      kiruna.WithCluster(kiruna.Cluster{ZooKeeper: ensemble.Addr, SchedulerPath: "/prod" + electionPath}),
		"port in zk_port": kiruna.WithCluster(kiruna.Cluster{ZooKeeper: host, ZooKeeperPort: port, SchedulerPath: "/prod" + electionPath}),
		"chroot and port": kiruna.WithCluster(kiruna.Cluster{ZooKeeper: host + "/prod", ZooKeeperPort: port, SchedulerPath: electionPath}),
	} {
		t.Run(name, func(t *testing.T) { connectToCluster(t, srv, find).wantLeaderFound() })
	}
}

func TestZooKeeperWithNoLeaderYet(t *testing.T) {
	t.Parallel()
	ensemble := zktest.Start(t)
	e := startElectedCluster(t, ensemble, "/elsewhere", kiruna.WithZooKeeper(electionPath, ensemble.Addr))

	ctx, cancel := context.WithTimeout(e.ctx, 300*time.Millisecond)
	defer cancel()
	if _, err := e.client.Leader(ctx); !errors.Is(err, kiruna.ErrUnavailable) || e.Count() != 0 {
		t.Fatalf("got %v after %d requests, want ErrUnavailable and none", err, e.Count())
	}

	e.Server = auroratest.Start(t, auroratest.WithZooKeeper(electionPath, ensemble.Addr))
	e.wantLeaderFound()
}

func TestZooKeeperDownLeavesLeaderUsable(t *testing.T) {
	t.Parallel()
	ensemble := zktest.Start(t)
	e := startElectedCluster(t, ensemble, electionPath, kiruna.WithZooKeeper(electionPath, ensemble.Addr))
	e.wantLeaderFound()

	ensemble.Stop()
	for { // until the client knows
		ctx, cancel := context.WithTimeout(e.ctx, 100*time.Millisecond)
		_, err := e.client.Schedulers(ctx)
		cancel()
		if err != nil {
			break
		}
	}
	e.wantLeaderFound()

	rig.OK(e.t, e.Elect(1)) // the old leader lives, and redirects
	e.wantLeaderFound()
}

func TestZooKeeperSessionExpiry(t *testing.T) {
	t.Parallel()
	ensemble := zktest.Start(t, "maxSessionTimeout=2500")
	link := ensemble.Link()
	e := startElectedCluster(t, ensemble, electionPath, kiruna.WithZooKeeper(electionPath, link.Addr))
	e.wantLeaderFound()

	// A second session over the same link shows when sessions there have expired: its ephemeral node goes.
	witness, observer := dialZooKeeper(t, link.Addr), dialZooKeeper(t, ensemble.Addr)
	_, err := witness.Create("/witness", nil, zk.FlagEphemeral, zk.WorldACL(zk.PermAll))
	rig.OK(e.t, err)
	_, _, gone, err := observer.GetW("/witness")
	rig.OK(e.t, err)

	mend := link.Cut()
	defer mend()
	e.replaceLeader()
	<-gone
	mend()
	e.wantLeaderFound()

	e.replaceLeader() // the new session has a watch too
	e.wantLeaderFound()
}

func TestZooKeeperWithAFrozenMember(t *testing.T) {
	t.Parallel()
	ensemble := zktest.Start(t)
	frozen := ensemble.Link()
	defer frozen.Cut()()
	srv := auroratest.Start(t, auroratest.WithZooKeeper(electionPath, ensemble.Addr))

	// Each client picks its first member at random. One that waited on the frozen one would take over a minute.
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	var clients errgroup.Group
	for range 10 {
		e := connectToCluster(t, srv, kiruna.WithZooKeeper(electionPath, frozen.Addr, ensemble.Addr))
		clients.Go(func() error {
			_, err := e.client.Leader(ctx)
			return err
		})
	}
	if err := clients.Wait(); err != nil {
		t.Error(err)
	}
}

func dialZooKeeper(t *testing.T, addr string) *zk.Conn {
	t.Helper()
	conn, events, err := zk.Connect([]string{addr}, time.Minute, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		conn.Close()
		for range events { // until its goroutines have ended
		}
	})
	return conn
}

func TestZooKeeperClientLeavesNothingRunning(t *testing.T) {
	ensemble := zktest.Start(t)
	srv := auroratest.Start(t, auroratest.WithZooKeeper(electionPath, ensemble.Addr))
	link := ensemble.Link()
	closeWhen := func(state string, enter func() (leave func())) {
		t.Run(state, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			e := connectToCluster(t, srv, kiruna.WithZooKeeper(electionPath, link.Addr))
			e.wantLeaderFound()
			leave := enter()
			defer leave()
			rig.OK(e.t, e.client.Close())
		})
	}
	closeWhen("connected", func() func() { return func() {} })
	closeWhen("cut off", link.Cut)
	closeWhen("down", func() func() { ensemble.Stop(); return func() {} })
}
