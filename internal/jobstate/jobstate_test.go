package jobstate_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// cluster is a rig on which a cron run takes 300 ms to begin.
type cluster struct{ *rig.Rig }

func onCluster(t *testing.T, name string, test func(*cluster)) {
	timings := auroratest.WithTimings(auroratest.Timings{Schedule: 300 * time.Millisecond, SlowKill: 2 * time.Minute})
	t.Run(name, func(t *testing.T) { rig.Run(t, func(r *rig.Rig) { test(&cluster{r}) }, timings) })
}

func (k *cluster) want(got any, want string) {
	k.Helper()
	if fmt.Sprint(got) != want {
		k.Fatalf("got %v, want %s", got, want)
	}
}

func job(instances int, command string) kiruna.Job {
	return kiruna.Job{Role: "shop", Environment: "prod", Name: "report", Instances: instances, CPU: 1, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "run", Command: command}}}
}

var key = job(1, "").Key()

func (k *cluster) config(j kiruna.Job) *aurora.JobConfiguration {
	config, err := j.Config()
	k.OK(err)
	return config
}

// run creates a job, and gives it time to end.
func (k *cluster) run(j kiruna.Job) {
	k.OK(k.Client.CreateJob(k.Context(), k.config(j)))
	time.Sleep(time.Minute)
}

func (k *cluster) tasks(statuses ...aurora.ScheduleStatus) []*aurora.ScheduledTask {
	tasks, err := k.Client.GetTasksWithoutConfigs(k.Context(), aurora.TaskQuery{Statuses: statuses})
	k.OK(err)
	return tasks
}

// judge gives the verdict in a few words.
func (k *cluster) judge(run *jobstate.Run) string {
	v := run.Judge(k.tasks())
	words := []string{fmt.Sprintf("known=%t active=%t", v.Known, v.Active)}
	for _, p := range v.Failures {
		words = append(words, fmt.Sprintf("%d:%s", p.Instance, p.Status))
	}
	return strings.Join(words, " ")
}

func TestJudge(t *testing.T) {
	onCluster(t, "only the latest run counts", func(k *cluster) {
		k.want(k.judge(new(jobstate.Run)), "known=false active=false")
		k.run(job(2, "CRASH"))
		k.want(k.judge(new(jobstate.Run)), "known=true active=false 0:FAILED 1:FAILED")
		k.run(job(1, "FINISH"))
		k.want(k.judge(new(jobstate.Run)), "known=true active=false")
		k.run(job(1, "forever"))
		k.want(k.judge(new(jobstate.Run)), "known=true active=true")
	})
	onCluster(t, "a retry that nobody saw belongs to its run", func(k *cluster) {
		k.run(job(2, "forever"))
		var run jobstate.Run
		run.Observe(k.tasks())
		k.OK(k.Server.ReportTask(k.Server.Tasks()[0].ID, aurora.ScheduleStatus_FAILED, ""))
		time.Sleep(time.Second)
		k.OK(k.Server.ReportTask(k.Server.Tasks()[1].ID, aurora.ScheduleStatus_LOST, ""))
		time.Sleep(time.Minute)
		k.OK(k.Server.ReportTask(k.Server.Tasks()[2].ID, aurora.ScheduleStatus_FINISHED, ""))
		k.want(k.judge(&run), "known=true active=false 0:FAILED")
	})
	onCluster(t, "a run that was killed before it was placed", func(k *cluster) {
		k.run(job(1, "FINISH"))
		huge := job(1, "FINISH")
		huge.CPU = 9999
		k.run(huge)
		var run jobstate.Run
		run.Observe(k.tasks(aurora.ACTIVE_STATES...))
		_, err := k.Client.KillJob(k.Context(), key)
		k.OK(err)
		k.want(k.judge(&run), "known=true active=false 0:KILLED")
		k.run(job(1, "FINISH"))
		k.want(k.judge(&run), "known=true active=false")
	})
}

func (k *cluster) schedule(command string, policy aurora.CronCollisionPolicy) {
	j := job(2, command)
	j.Cron = "30 2 * * *"
	config := k.config(j)
	config.CronCollisionPolicy = policy
	k.OK(k.Client.ScheduleCronJob(k.Context(), config))
}

// start returns whether a run began, and how many tasks are then on record.
func (k *cluster) start() string {
	began, err := jobstate.StartCron(k.Context(), k.Client, key, func([]*aurora.ScheduledTask) {})
	k.OK(err)
	return fmt.Sprint(began, len(k.Server.Tasks()))
}

func TestStartCron(t *testing.T) {
	onCluster(t, "runs that end between two reads", func(k *cluster) {
		k.schedule("FINISH", aurora.CronCollisionPolicy_CANCEL_NEW)
		k.want(k.start(), "true 2")
		k.want(k.start(), "true 4")
	})
	onCluster(t, "after a long kill of the last run", func(k *cluster) {
		k.schedule("SLOWKILL", aurora.CronCollisionPolicy_KILL_EXISTING)
		k.want(k.start(), "true 2")
		k.want(k.start(), "true 4")
	})
	onCluster(t, "skipped", func(k *cluster) {
		k.schedule("forever", aurora.CronCollisionPolicy_CANCEL_NEW)
		k.want(k.start(), "true 2")
		k.want(k.start(), "false 2")
	})
	onCluster(t, "descheduled before it begins", func(k *cluster) {
		k.schedule("FINISH", aurora.CronCollisionPolicy_KILL_EXISTING)
		time.AfterFunc(time.Millisecond, func() { k.OK(k.Client.DescheduleCronJob(k.Context(), key)) })
		_, err := jobstate.StartCron(k.Context(), k.Client, key, func([]*aurora.ScheduledTask) {})
		k.want(err, "a run of shop/prod/report was triggered, but not seen to begin: it has had no tasks for 1m0s")
	})
	onCluster(t, "an outage after the trigger is not taken for a call that was not applied", func(k *cluster) {
		k.schedule("FINISH", aurora.CronCollisionPolicy_KILL_EXISTING)
		ctx, cancel := context.WithTimeout(k.Context(), 10*time.Second)
		defer cancel()
		_, err := jobstate.StartCron(ctx, k.Client, key, func([]*aurora.ScheduledTask) { k.Server.StepDown() })
		k.want([]bool{errors.Is(err, context.DeadlineExceeded), errors.Is(err, kiruna.ErrUnavailable)}, "[true false]")
	})
}

func TestReadUpdates(t *testing.T) {
	onCluster(t, "deploys and scale-ups", func(k *cluster) {
		service := func(command string) kiruna.Job {
			j := job(1, command)
			j.Service = true
			return j
		}
		want := func(latest string, active bool) {
			k.Helper()
			u, err := jobstate.ReadUpdates(k.Context(), k.Client, key)
			k.OK(err)
			k.want(u.Active != nil, fmt.Sprint(active))
			details, err := k.Client.GetJobUpdate(k.Context(), kiruna.UpdateKeyOf(u.Latest.Key))
			k.OK(err)
			k.want(details.UpdateEvents[0].GetMessage(), latest)
		}
		deploy := func(command string) {
			_, err := k.Client.Deploy(k.Context(), service(command), kiruna.DeployOptions{Message: command, KeepCount: true, Detach: true})
			k.OK(err)
			want(command, true)
			time.Sleep(10 * time.Minute)
		}
		scaleUp := func(count int, during, after string) {
			k.Helper()
			request, err := service("scaled").UpdateRequest()
			k.OK(err)
			request.InstanceCount = int32(count)
			request.Settings.UpdateOnlyTheseInstances = task.Ranges([]int32{int32(count - 1)})
			request.Metadata = []*aurora.Metadata{{Key: task.ScaleKey, Value: fmt.Sprint(count)}}
			_, err = k.Client.StartJobUpdate(k.Context(), request, fmt.Sprint("to ", count))
			k.OK(err)
			want(during, true)
			time.Sleep(time.Minute)
			want(after, false)
		}
		k.run(service("v1"))
		scaleUp(2, "to 2", "to 2")
		deploy("v2")
		scaleUp(3, "to 3", "v2")
		deploy("CRASH")
		scaleUp(4, "CRASH", "CRASH")
	})
}
