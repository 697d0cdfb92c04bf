package jobfile

import (
	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna"
)

// readNative reads our own format. Unlike a Go struct, a file can tell a zero from an absent key, so a zero that is
// written out must not turn into the default.
func readNative(d *decoder, n *yaml.Node) kiruna.Job {
	var job kiruna.Job
	d.decode(n, &job, "")

	d.refuseZero("instances", job.Instances == 0)
	d.refuseZero("update.queue", job.Update.Queue == 0)
	d.refuseZero("update.batch_size", job.Update.BatchSize == 0)
	d.refuseZero("update.batches", len(job.Update.Batches) == 0)
	d.refuseZero("update.only", len(job.Update.Only) == 0)
	if d.has("update.watch") && job.Update.Watch == 0 {
		job.Update.NoWatch = true
	}
	if h := job.HealthCheck; h != nil {
		d.refuseZero("health_check.interval", h.Interval == 0)
		d.refuseZero("health_check.timeout", h.Timeout == 0)
	}
	for i, p := range job.Processes {
		if p.Logs != nil {
			d.refuseZero(index("processes", i)+".logs.max_bytes", p.Logs.MaxBytes == 0)
		}
	}
	return job
}
