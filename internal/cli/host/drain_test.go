package host

import (
	"context"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestADrainWithNoRoomEndsAfterAnHourAndForcesNothing(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Create(rig.Till(2, "v1"))
		opts := drainFlags{enable: true, Options: drain.Options{OnEvent: func(drain.Event) {}}}.options()
		r.Equal("a deadline, which --detach too would pass on", opts.Deadline, time.Time{})
		began := time.Now()
		_, err := runForAnHour(r.Ctx, r.NewClient(kiruna.WithPollInterval(time.Minute)), []string{"agent-01"}, opts)
		r.Fails(err, nil, "not done after an hour", "shop/prod/till: no host in service has an offer")
		r.Equal("the kind", app.KindOf(err), kiruna.KindTimeout)
		r.Equal("the time", time.Since(began), time.Hour)
		r.Equal("evictions", r.Server.Count("forceTaskState", "drainHosts", "slaDrainHosts"), 0)
	}, auroratest.WithHosts(auroratest.Hosts(1)...))
}

func TestTheHourEndsNoCommand(t *testing.T) {
	rig.Long(t)
	rig.Run(t, func(r *rig.Rig) {
		job := rig.Till(3, "v1")
		job.Constraints = []kiruna.Constraint{{Name: "host", Limit: 1}} // so that the hosts take turns
		r.Create(job)
		opts := drain.Options{StopPinned: true, PostDrain: func(ctx context.Context, host string) error {
			time.Sleep(40 * time.Minute)
			_, err := r.Client.EndMaintenance(ctx, host)
			return err
		}}
		c := r.NewClient(kiruna.WithPollInterval(10 * time.Second))
		_, err := runForAnHour(r.Ctx, c, []string{"agent-01", "agent-02", "agent-03"}, opts)
		r.OK(err)
	}, auroratest.WithHosts(auroratest.Hosts(3)...))
}
