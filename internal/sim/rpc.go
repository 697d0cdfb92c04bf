package sim

import (
	"fmt"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// access says who may call a method, when logins are on.
type access int

const (
	anyone access = iota
	jobOwner
	admin
)

type method struct {
	access  access
	newArgs func() thrift.TStruct
	run     func(*Scheduler, thrift.TStruct) *aurora.Response
}

func handle[A any, P interface {
	*A
	thrift.TStruct
}](who access, run func(*Scheduler, P) *aurora.Response) method {
	return method{
		access:  who,
		newArgs: func() thrift.TStruct { return P(new(A)) },
		run:     func(s *Scheduler, args thrift.TStruct) *aurora.Response { return run(s, args.(P)) },
	}
}

var methods = map[string]method{
	"getRoleSummary":         handle(anyone, (*Scheduler).getRoleSummary),
	"getJobSummary":          handle(anyone, (*Scheduler).getJobSummary),
	"getTasksStatus":         handle(anyone, (*Scheduler).getTasksStatus),
	"getTasksWithoutConfigs": handle(anyone, (*Scheduler).getTasksWithoutConfigs),
	"getPendingReason":       handle(anyone, (*Scheduler).getPendingReason),
	"getConfigSummary":       handle(anyone, (*Scheduler).getConfigSummary),
	"getJobs":                handle(anyone, (*Scheduler).getJobs),
	"getQuota":               handle(anyone, (*Scheduler).getQuota),
	"populateJobConfig":      handle(anyone, (*Scheduler).populateJobConfig),
	"getJobUpdateSummaries":  handle(anyone, (*Scheduler).getJobUpdateSummaries),
	"getJobUpdateDetails":    handle(anyone, (*Scheduler).getJobUpdateDetails),
	"getJobUpdateDiff":       handle(anyone, (*Scheduler).getJobUpdateDiff),
	"getTierConfigs":         handle(anyone, (*Scheduler).getTierConfigs),

	"createJob":           handle(jobOwner, (*Scheduler).createJob),
	"scheduleCronJob":     handle(jobOwner, (*Scheduler).scheduleCronJob),
	"descheduleCronJob":   handle(jobOwner, (*Scheduler).descheduleCronJob),
	"startCronJob":        handle(jobOwner, (*Scheduler).startCronJob),
	"restartShards":       handle(jobOwner, (*Scheduler).restartShards),
	"killTasks":           handle(jobOwner, (*Scheduler).killTasks),
	"addInstances":        handle(jobOwner, (*Scheduler).addInstances),
	"replaceCronTemplate": handle(jobOwner, (*Scheduler).replaceCronTemplate),
	"startJobUpdate":      handle(jobOwner, (*Scheduler).startJobUpdate),
	"pauseJobUpdate":      handle(jobOwner, (*Scheduler).pauseJobUpdate),
	"resumeJobUpdate":     handle(jobOwner, (*Scheduler).resumeJobUpdate),
	"abortJobUpdate":      handle(jobOwner, (*Scheduler).abortJobUpdate),
	"rollbackJobUpdate":   handle(jobOwner, (*Scheduler).rollbackJobUpdate),
	"pulseJobUpdate":      handle(jobOwner, (*Scheduler).pulseJobUpdate),

	"setQuota":                          handle(admin, (*Scheduler).setQuota),
	"forceTaskState":                    handle(admin, (*Scheduler).forceTaskState),
	"performBackup":                     handle(admin, (*Scheduler).performBackup),
	"listBackups":                       handle(admin, (*Scheduler).listBackups),
	"stageRecovery":                     handle(admin, (*Scheduler).stageRecovery),
	"queryRecovery":                     handle(admin, (*Scheduler).queryRecovery),
	"deleteRecoveryTasks":               handle(admin, (*Scheduler).deleteRecoveryTasks),
	"commitRecovery":                    handle(admin, (*Scheduler).commitRecovery),
	"unloadRecovery":                    handle(admin, (*Scheduler).unloadRecovery),
	"startMaintenance":                  handle(admin, (*Scheduler).startMaintenance),
	"drainHosts":                        handle(admin, (*Scheduler).drainHosts),
	"maintenanceStatus":                 handle(admin, (*Scheduler).maintenanceStatus),
	"endMaintenance":                    handle(admin, (*Scheduler).endMaintenance),
	"slaDrainHosts":                     handle(admin, (*Scheduler).slaDrainHosts),
	"snapshot":                          handle(admin, (*Scheduler).snapshot),
	"triggerExplicitTaskReconciliation": handle(admin, (*Scheduler).reconcileExplicitly),
	"triggerImplicitTaskReconciliation": handle(admin, (*Scheduler).reconcileImplicitly),
	"pruneTasks":                        handle(admin, (*Scheduler).pruneTasks),
}

// NewArgs returns the generated struct for a method's arguments, or nil if there is no such method.
func NewArgs(name string) thrift.TStruct {
	if m, ok := methods[name]; ok {
		return m.newArgs()
	}
	return nil
}

// Run applies a call made by user. It returns nil where the real scheduler fails while it writes
// its reply.
func (s *Scheduler) Run(req *Request, user string) *aurora.Response {
	s.lock()
	defer s.unlock()
	if s.suspended && req.NeedsStorage() {
		return NotReady()
	}
	s.user = user
	return methods[req.Method].run(s, req.args)
}

// NeedsStorage reports whether only a leader can answer the call.
func (r *Request) NeedsStorage() bool {
	return r.Method != "getTierConfigs" && r.Method != "populateJobConfig"
}

// NeedsLogin reports whether the call needs a user, when logins are on.
func (r *Request) NeedsLogin() bool { return methods[r.Method].access != anyone }

// Authorize returns the refusal for a user who may not make the call, or nil.
func (r *Request) Authorize(user string, isAdmin bool, mayChange func(aurora.JobKey) bool) *aurora.Response {
	var refusal *aurora.Response
	switch who, key := methods[r.Method].access, r.jobKey(); {
	case who == jobOwner && !validKey(key):
		refusal = invalid("Missing or invalid job key from request.")
	case who == jobOwner && !mayChange(*key):
		refusal = respond(aurora.ResponseCode_AUTH_FAILED, fmt.Sprintf(
			"Subject %s is not permitted to JobScopedRpcPermission{rpc=%s, permittedJob=%s}.", user, r.Method, jobKeyText(key)))
	case who == admin && !isAdmin:
		refusal = respond(aurora.ResponseCode_AUTH_FAILED, fmt.Sprintf(
			"Subject %s lacks permission UnscopedRpcPermission{domain=thrift.AuroraAdmin, rpc=%s}", user, r.Method))
	default:
		return nil
	}
	refusal.ServerInfo = nil // the real one adds it further in
	return refusal
}

// jobKey returns the job that a write is aimed at, if it names one.
func (r *Request) jobKey() *aurora.JobKey {
	switch a := r.args.(type) {
	case interface{ GetJob() *aurora.JobKey }:
		return a.GetJob()
	case interface {
		GetDescription() *aurora.JobConfiguration
	}:
		return orZero(a.GetDescription()).Key
	case interface {
		GetConfig() *aurora.JobConfiguration
	}:
		return orZero(a.GetConfig()).Key
	case interface{ GetKey() *aurora.InstanceKey }:
		return orZero(a.GetKey()).JobKey
	case interface{ GetKey() *aurora.JobUpdateKey }:
		return orZero(a.GetKey()).Job
	case interface {
		GetRequest() *aurora.JobUpdateRequest
	}:
		return orZero(orZero(a.GetRequest()).TaskConfig).Job
	}
	return nil
}

func orZero[T any](p *T) *T {
	if p == nil {
		return new(T)
	}
	return p
}

// optional returns nil for an absent string.
func optional(s string) *string {
	if s == null {
		return nil
	}
	return &s
}

// NotReady is the answer of a scheduler whose storage is not open.
func NotReady() *aurora.Response {
	return respond(aurora.ResponseCode_ERROR_TRANSIENT, "Storage is not READY")
}

// NotPersisted is the answer to a write that may or may not have been stored.
func NotPersisted() *aurora.Response { return failure("Failed to persist storage changes") }

func respond(code aurora.ResponseCode, messages ...string) *aurora.Response {
	r := &aurora.Response{ResponseCode: code, ServerInfo: &aurora.ServerInfo{ClusterName: clusterName}}
	for _, m := range messages {
		r.Details = append(r.Details, &aurora.ResponseDetail{Message: m})
	}
	return r
}

// Messages returns the text of a response's details.
func Messages(r *aurora.Response) []string {
	var messages []string
	for _, d := range r.Details {
		if d.Message != null {
			messages = append(messages, d.Message)
		}
	}
	return messages
}

func done(notes ...string) *aurora.Response { return respond(aurora.ResponseCode_OK, notes...) }

func result(r *aurora.Result_, notes ...string) *aurora.Response {
	resp := done(notes...)
	resp.Result_ = r
	return resp
}

func invalid(format string, args ...any) *aurora.Response {
	return respond(aurora.ResponseCode_INVALID_REQUEST, fmt.Sprintf(format, args...))
}

// failure is an unchecked exception in the scheduler.
func failure(format string, args ...any) *aurora.Response {
	return respond(aurora.ResponseCode_ERROR, fmt.Sprintf(format, args...))
}

// bareFailure is an unchecked exception with no message, such as a null pointer.
func bareFailure() *aurora.Response { return respond(aurora.ResponseCode_ERROR, null) }

func blankArgument() *aurora.Response { return failure("Argument cannot be blank") }
