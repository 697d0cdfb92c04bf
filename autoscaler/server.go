package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/autoscaler/internal/pluginpb"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
	"github.com/kiruna-sdk/kiruna/scale"
)

// lastEventKey is where, in a status's meta, the agent expects the time of the job's last event.
const lastEventKey = "nomad_autoscaler.last_event"

// server answers the agent's calls.
type server struct {
	pluginpb.UnimplementedBasePluginServiceServer
	pluginpb.UnimplementedTargetPluginServiceServer

	log     hclog.Logger
	options []kiruna.Option // for each client, besides those of its configuration

	notReady sync.Map // by job, the reason that was last logged

	mu      sync.Mutex
	cluster *cluster // nil until it is configured
	closing sync.WaitGroup
}

func (*server) PluginInfo(context.Context, *pluginpb.PluginInfoRequest) (*pluginpb.PluginInfoReply, error) {
	return &pluginpb.PluginInfoReply{Name: "aurora", Type: pluginpb.PluginInfoReply_TARGET}, nil
}

// SetConfig is called at the start, and each time the agent reloads. It connects anew even if the keys are the same,
// since the files that they name may have changed. If it fails, the last configuration stays in use.
func (s *server) SetConfig(_ context.Context, req *pluginpb.SetConfigRequest) (*pluginpb.SetConfigReply, error) {
	config, err := parseConfig(req.GetConfig())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	outages := connect.ReportOutages(func(format string, args ...any) { s.log.Warn(fmt.Sprintf(format, args...)) })
	c, err := newCluster(config, append(outages, s.options...)...)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, flagsToKeys(err.Error()))
	}
	s.replace(c)
	return &pluginpb.SetConfigReply{}, nil
}

// replace gives later calls another cluster.
func (s *server) replace(c *cluster) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cluster != nil {
		s.closing.Go(s.cluster.close)
	}
	s.cluster = c
}

func (s *server) close() {
	s.replace(nil)
	s.closing.Wait()
}

// withTarget runs one call on the present cluster, within its timeout.
func (s *server) withTarget(ctx context.Context, call func(context.Context, *scale.Target) error) error {
	s.mu.Lock()
	c := s.cluster
	if c == nil {
		s.mu.Unlock()
		return errors.New("the plugin has not been configured")
	}
	c.calls.Add(1)
	s.mu.Unlock()
	defer c.calls.Done()

	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return call(ctx, c.target)
}

func (s *server) Status(ctx context.Context, req *pluginpb.StatusRequest) (*pluginpb.StatusReply, error) {
	p, err := parsePolicy(req.GetConfig())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	// The agent drops a policy whose first status is an error, or comes too late. So whatever may pass is "not ready".
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	var now scale.Status
	err = s.withTarget(ctx, func(ctx context.Context, t *scale.Target) (err error) {
		now, err = t.Status(ctx, p.job)
		return err
	})
	why := whyNotReady(now, err)
	if last, _ := s.notReady.Swap(p.job, why); why != "" && why != last {
		s.log.Info("not ready", "job", kiruna.FormatJobKey(p.job), "reason", why)
	}
	reply := &pluginpb.StatusReply{Ready: why == "", Count: int64(now.Count)}
	if !now.LastEvent.IsZero() {
		at := min(now.LastEvent.UnixNano(), time.Now().UnixNano()) // the scheduler's clock may be ahead
		reply.Meta = map[string]string{lastEventKey: strconv.FormatInt(at, 10)}
	}
	return reply, nil
}

// whyNotReady returns "" for a job that is ready.
func whyNotReady(now scale.Status, err error) string {
	switch {
	case err != nil:
		return err.Error()
	case now.Stale:
		return "the scheduler does not answer"
	case !now.Ready:
		return fmt.Sprintf("update %s is active", now.Update)
	case now.Count == 0:
		return "the job is unknown, or has no instances: deploy it first"
	}
	return ""
}

func (s *server) Scale(ctx context.Context, req *pluginpb.ScaleRequest) (*pluginpb.ScaleReply, error) {
	p, err := parsePolicy(req.GetConfig())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	job := kiruna.FormatJobKey(p.job)
	if req.GetAction().GetError() {
		return nil, status.Errorf(codes.InvalidArgument, "scale %s: the action reports an error: %q",
			job, req.GetAction().GetReason())
	}
	action, err := parseAction(req.GetAction(), p)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "scale %s: %v", job, err)
	}

	log := s.log.With("job", job, "count", action.Count)
	action.OnWait = func(w scale.Wait) { log.Info(w.String()) }
	err = s.withTarget(ctx, func(ctx context.Context, t *scale.Target) error { return apply(ctx, t, p, action, log) })
	if err == nil {
		return &pluginpb.ScaleReply{}, nil
	}
	if _, refused := errors.AsType[*scale.UnhealthyError](err); refused {
		err = fmt.Errorf(`%w; to kill the unhealthy first, give the policy's target unhealthy-first = "true"`, err)
	}
	code := codeOf(err)
	if code == codes.Aborted {
		log.Warn("skipped", "reason", err.Error()) // the agent logs a skip only at debug level
	}
	return nil, status.Error(code, reworded.Replace(err.Error()))
}

// reworded avoids the words by which the agent recognises a plugin that has died. It would restart every policy, those
// of other clusters too.
var reworded = strings.NewReplacer("connection refused", "nothing listens there", "EOF", "end of stream")

// apply scales a job, or plans to in a dry run, and logs what came of it.
func apply(ctx context.Context, t *scale.Target, p policy, action scale.Action, log hclog.Logger) error {
	if action.DryRun {
		plan, err := t.Plan(ctx, p.job, action)
		if err == nil {
			log.Info("dry run", "add", plan.Add, "kill", plan.Kill)
		}
		return err
	}
	err := t.Scale(ctx, p.job, action)
	if err == nil {
		log.Info("scaled", "reason", action.Reason)
	}
	return err
}

// codeOf returns the gRPC code for an error of the target. To the agent, Aborted means that nothing was done.
func codeOf(err error) codes.Code {
	switch {
	case errors.Is(err, kiruna.ErrOutcomeUnknown): // first, since it can also match the error of its last attempt
		return codes.Unknown
	case errors.Is(err, scale.ErrSkipped):
		return codes.Aborted
	case errors.Is(err, kiruna.ErrNotFound):
		return codes.NotFound
	case errors.Is(err, kiruna.ErrUnauthenticated):
		return codes.Unauthenticated
	case errors.Is(err, kiruna.ErrForbidden):
		return codes.PermissionDenied
	case errors.Is(err, context.DeadlineExceeded):
		return codes.DeadlineExceeded
	case errors.Is(err, kiruna.ErrUnavailable):
		return codes.Unavailable
	}
	return codes.FailedPrecondition
}
