package zklock_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/internal/test/zktest"
	"github.com/kiruna-sdk/kiruna/zklock"
)

const (
	// drainVariable makes the test binary a drain. It holds the scheduler's URL, ZooKeeper's address and a host.
	drainVariable = "ZKLOCK_TEST_DRAIN"
	election      = "/aurora/scheduler"
	minHealthy    = 100 * time.Millisecond
)

func TestMain(m *testing.M) {
	if args := strings.Fields(os.Getenv(drainVariable)); len(args) == 0 {
		m.Run()
	} else if err := drainWhenTold(args[0], args[1], args[2]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// login is that of a user who may take no lease, so that only the lock keeps the budget.
func login() kiruna.Option { return kiruna.WithBasicAuth("ops", "secret") }

// drainWhenTold prints a line, and drains a host once its standard input ends.
func drainWhenTold(url, zooKeeper, host string) error {
	c, err := kiruna.NewClient(kiruna.WithURL(url), login(), kiruna.WithPollInterval(100*time.Millisecond))
	if err != nil {
		return err
	}
	defer c.Close()
	lock, err := zklock.New(election, []string{zooKeeper}, 0)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	_, _ = io.ReadAll(os.Stdin)
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	_, err = drain.Run(ctx, c, []string{host}, drain.Options{Lock: lock, MinHealthy: minHealthy, OnEvent: func(e drain.Event) { fmt.Println(e) }})
	return err
}

// process is a drain that is ready to begin.
type process struct {
	*exec.Cmd
	begin  func() error
	output *bufio.Reader
}

func startDrain(t *testing.T, url, zooKeeper, host string) process {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %s %s", drainVariable, url, zooKeeper, host))
	stdin, err := cmd.StdinPipe()
	rig.OK(t, err)
	stdout, err := cmd.StdoutPipe()
	rig.OK(t, err)
	rig.OK(t, cmd.Start())
	p := process{cmd, stdin.Close, bufio.NewReader(stdout)}
	_, err = p.output.ReadString('\n')
	rig.OK(t, err)
	return p
}

func (p process) finish() (string, error) {
	output, _ := io.ReadAll(p.output)
	return string(output), p.Wait()
}

// Ten processes drain a host each, of a job with an instance on each host. The first to move a task is killed before it
// has the reply, and so while it holds the lock.
func TestTenDrainsKeepOneBudget(t *testing.T) {
	const drains, quick = 10, 5 * time.Millisecond
	zooKeeper, hosts := zktest.Start(t).Addr, auroratest.Hosts(2*drains)
	var (
		mu        sync.Mutex
		processes = map[string]process{}
		killed    string            // the host of the drain that was killed
		since     [drains]time.Time // since when each instance has been RUNNING; zero if it is not
		moves     int
	)
	judge := func(change auroratest.TaskChange) {
		mu.Lock()
		defer mu.Unlock()
		if since[change.Instance] = (time.Time{}); change.Status == aurora.ScheduleStatus_RUNNING {
			since[change.Instance] = change.Time
		}
		if change.Status != aurora.ScheduleStatus_DRAINING {
			return
		}
		for instance, at := range since {
			if instance != int(change.Instance) && (at.IsZero() || change.Time.Sub(at) < minHealthy) {
				t.Errorf("instance %d was moved while %d was not healthy", change.Instance, instance)
			}
		}
		if moves++; killed == "" {
			killed = change.Host
			if err := processes[killed].Process.Kill(); err != nil {
				t.Error(err)
			}
		}
	}
	scheduler := auroratest.Start(t, auroratest.WithHosts(hosts...), auroratest.WithZooKeeper(election, zooKeeper), auroratest.WithTaskHook(judge),
		auroratest.WithUsers(auroratest.User{Name: "ops", Password: "secret", Operator: true, Jobs: []aurora.JobKey{{Role: "shop", Environment: "prod", Name: "web"}}}),
		auroratest.WithTimings(auroratest.Timings{Schedule: quick, Start: quick, Run: quick, Kill: quick}),
		auroratest.WithPlacement(func(task auroratest.Task) string {
			if task.AncestorID == "" {
				return hosts[task.Instance].Name
			}
			return hosts[drains+task.Instance].Name
		}))
	scheduler.Inject(auroratest.Fault{Method: "forceTaskState", Delay: 100 * time.Millisecond}) // so that drains without a lock would collide

	c, err := kiruna.NewClient(kiruna.WithZooKeeper(election, zooKeeper), login(), kiruna.WithPollInterval(100*time.Millisecond))
	rig.OK(t, err)
	defer c.Close()
	job := kiruna.Job{
		Role: "shop", Environment: "prod", Name: "web", Service: true, Instances: drains, CPU: 0.25, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "serve", Command: "./serve"}},
	}
	config, err := job.Config()
	rig.OK(t, err)
	rig.OK(t, c.CreateJob(t.Context(), config))
	_, err = c.MonitorInstances(t.Context(), job.Key(), drains, kiruna.MinHealthy(minHealthy))
	rig.OK(t, err)

	mu.Lock()
	for _, host := range hosts[:drains] {
		processes[host.Name] = startDrain(t, scheduler.URL, zooKeeper, host.Name)
	}
	mu.Unlock()
	for _, p := range processes {
		rig.OK(t, p.begin())
	}
	outputs, errs := map[string]string{}, map[string]error{}
	for host, p := range processes {
		outputs[host], errs[host] = p.finish()
	}

	mu.Lock()
	victim, moved := killed, moves
	mu.Unlock()
	if moved != drains {
		t.Fatalf("%d moves, want %d: %v", moved, drains, outputs)
	}
	for host, output := range outputs {
		waited := strings.Contains(output, "waiting for the lock") && strings.Contains(output, fmt.Sprintf("held by process %d ", processes[victim].Process.Pid))
		if host != victim && (errs[host] != nil || !waited) {
			t.Errorf("the drain of %s must wait for the dead holder, say so, and succeed; it ended with %v:\n%s", host, errs[host], output)
		}
	}
	rerun := startDrain(t, scheduler.URL, zooKeeper, victim)
	rig.OK(t, rerun.begin())
	if output, err := rerun.finish(); err != nil || errs[victim] == nil {
		t.Errorf("the killed drain ended with %v, and its rerun with %v:\n%s", errs[victim], err, output)
	}
}
