package lease

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// The stored format. Other processes and later releases read it, so it cannot change.
const (
	jobSuffix   = ".kiruna-lease"
	hostSuffix  = ".kiruna-host"
	hostRole    = "kiruna"
	metadataKey = "kiruna.lease" // holds a record, as JSON
	version     = 1
)

// Purpose is why a lease is taken.
type Purpose struct {
	// Operation is "deploy", "restart", "drain", "roll", "scale", "migration" or "prune".
	Operation string `json:"operation"`
	// Reason is the caller's, if it gave one.
	Reason string `json:"reason,omitempty"`
	// Hosts are those that a drain is moving the job's tasks from.
	Hosts []string `json:"hosts,omitempty"`
	// Spare is the instance that a drain adds under the lease, if any: see [NextInstance].
	Spare *int32 `json:"spare,omitempty"`
}

// record is a lease's metadata.
type record struct {
	Version int    `json:"version"`
	Subject string `json:"subject"` // the job or host, whose name the key may lack
	Process string `json:"process"`
	Owner   string `json:"owner,omitempty"`
	Purpose
}

// Holder is a lease as a read shows it. It is kiruna.Lease.
type Holder struct {
	Purpose
	// User is the holder's login, and Process its machine and process id.
	User    string `json:"user"`
	Process string `json:"process"`
	// Update is the update that stands for the lease. It is zero for a spare of a release that had no leases.
	Update task.UpdateKey `json:"update,omitzero"`
	// Taken and Renewed are by the scheduler's clock.
	Taken   time.Time `json:"taken"`
	Renewed time.Time `json:"renewed"`
	// Dead means that this client has watched it for a minute, and seen no renewal.
	Dead bool `json:"dead,omitzero"`

	job     aurora.JobKey // zero for a host's lease
	subject string
	owner   string
	unknown bool      // its record cannot be read, so it may be the only mark of a spare
	live    bool      // this client has seen a renewal
	read    time.Time // when the read was sent, by this machine's clock
	waits   string    // why it has not been cleared, though it is dead
}

// String names the holder in one line, as in "a restart by ann (ci-3, pid 41)". It is safe to print.
func (h *Holder) String() string {
	s := "a " + h.Operation
	if len(h.Hosts) > 0 {
		s += " of " + text.List(h.Hosts, ", ")
	}
	s += fmt.Sprintf(" by %s (%s)", h.User, h.Process)
	if h.Spare != nil {
		s += fmt.Sprintf(", with instance %d as a spare", *h.Spare)
	}
	if h.Dead {
		s += ", which has stopped"
	}
	if h.waits != "" {
		s += "; " + h.waits
	}
	return text.Escape(s)
}

// stays reports whether a dead lease will not be cleared within moments.
func (h *Holder) stays() bool { return !slices.Contains([]string{"", watching, ending}, h.waits) }

// Overdue is for a caller that reads once and cannot watch. It reports whether the lease seems dead at a time of the
// scheduler's clock.
func Overdue(h *Holder, now time.Time) bool { return h.Dead || now.Sub(h.Renewed) >= silence }

func holderOf(update *aurora.JobUpdateSummary) *Holder {
	var r record
	err := json.Unmarshal([]byte(task.Mark(update, metadataKey)), &r)
	h := &Holder{
		Purpose: r.Purpose,
		User:    update.User,
		Process: r.Process,
		Update:  task.UpdateKeyOf(update.Key),
		Taken:   time.UnixMilli(update.State.CreatedTimestampMs).UTC(),
		Renewed: task.UpdateTime(update).UTC(),
		subject: r.Subject,
		owner:   r.Owner,
		unknown: err != nil || r.Version != version,
	}
	h.job, _ = task.ParseJobKey(r.Subject) // a host is no job
	return h
}

// Is reports whether an update is a lease, and so no deploy.
func Is(update *aurora.JobUpdateSummary) bool { return IsKey(*update.Key.Job) }

// IsKey reports whether a key is that of a lease, and so of no job.
func IsKey(key aurora.JobKey) bool {
	return strings.HasSuffix(key.Name, jobSuffix) || strings.HasSuffix(key.Name, hostSuffix)
}

// Key returns the key of a job's lease.
func Key(job aurora.JobKey) aurora.JobKey {
	job.Name = keyName(job.Name, jobSuffix)
	return job
}

func hostKey(host string) aurora.JobKey {
	return aurora.JobKey{Role: hostRole, Environment: "prod", Name: keyName(host, hostSuffix)}
}

// keyName puts a hash in place of a name that the scheduler would refuse with the suffix.
func keyName(name, suffix string) string {
	if task.IsIdentifier(name + suffix) {
		return name + suffix
	}
	return fmt.Sprintf("%x%s", sha256.Sum256([]byte(name)), suffix)
}

// request returns the update that stands for a lease. It is never pulsed, so it starts no task. Should a stray pulse
// start one, no host is dedicated to it, and the nonce keeps the next request from changing nothing.
func request(key aurora.JobKey, r record, nonce string, docker bool) *aurora.JobUpdateRequest {
	stored, _ := json.Marshal(r) //nolint:errchkjson // it has only strings and numbers
	nowhere := &aurora.ValueConstraint{Values: []string{key.Role + "/kiruna-lease"}}
	config := &aurora.TaskConfig{
		Job:            &key,
		Owner:          &aurora.Identity{User: key.Role},
		IsService:      true,
		Resources:      []*aurora.Resource{{NumCpus: new(0.01)}, {RamMb: new(int64(1))}, {DiskMb: new(int64(1))}},
		Constraints:    []*aurora.Constraint{{Name: "dedicated", Constraint: &aurora.TaskConstraint{Value: nowhere}}},
		ExecutorConfig: &aurora.ExecutorConfig{Name: aurora.AURORA_EXECUTOR_NAME, Data: nonce},
		Container:      &aurora.Container{Mesos: &aurora.MesosContainer{}},
	}
	if docker {
		config.Container = &aurora.Container{Docker: &aurora.DockerContainer{Image: "scratch"}}
	}
	return &aurora.JobUpdateRequest{
		TaskConfig:    config,
		InstanceCount: 1,
		Settings:      &aurora.JobUpdateSettings{UpdateGroupSize: 1, BlockIfNoPulsesAfterMs: new(int32(1))},
		Metadata:      []*aurora.Metadata{{Key: metadataKey, Value: string(stored)}},
	}
}
