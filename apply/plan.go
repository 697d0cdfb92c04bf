package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/joborder"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
)

// ErrInvalid means that NewPlan refused the jobs or the options, and sent no request.
var ErrInvalid = fault.WithKind(kiruna.KindUsage, errors.New("cannot apply"))

func invalid(err error) error { return fmt.Errorf("%w: %w", ErrInvalid, err) }

func stale(what string) error {
	return fmt.Errorf("%w: %s since the plan was made; plan again", kiruna.ErrStale, what)
}

// Action is what a step is to do.
type Action string

// The actions.
const (
	Create  Action = "create"
	Update  Action = "update"
	Migrate Action = "migrate" // run a migration
	Resume  Action = "resume"  // follow the update or the migration that an earlier run started
	Keep    Action = "keep"    // there is no change, or the migration has finished
	Remove  Action = "remove"
	Hold    Action = "hold"   // a person took this version back: see [kiruna.DeployOptions.Again]
	Skip    Action = "skip"   // a one-off job that no change needs, or a job of another cluster
	Refuse  Action = "refuse" // see Step.Err
)

// Step is the plan for one job.
type Step struct {
	Key    Key
	Action Action
	// Job is what was given. It is zero for a removal.
	Job kiruna.Job

	// After has the steps that must succeed first: those that the job's release names, and the same job in the cluster
	// before. A migration also waits for the cluster before of each job that needs it.
	After []Key
	// Stage is the length of the longest chain of changes that must come before this step.
	Stage int

	// One of these says more, unless the job is skipped or could not be planned.
	Service   *kiruna.Plan
	Cron      *kiruna.CronPlan
	Migration *Migration
	Removal   *Removal

	// Err says why the step is refused: [kiruna.ErrJobUpdating], or the scheduler's objection to the job.
	Err error

	client  *kiruna.Client
	after   []int // as positions among the steps, skipped ones included
	awaited bool  // something that comes after it has yet to change
}

func (s Step) changes() bool {
	return slices.Contains([]Action{Create, Update, Migrate, Resume, Remove}, s.Action)
}

// Plan is what applying some jobs would do. It is for reading: to change it, make another.
type Plan struct {
	// Steps has one for each job, in the order given, and then one for each job to remove.
	Steps []Step
	// Quotas has one for each role whose changes need any.
	Quotas []Quota
	// Warnings are for people, and concern the whole plan. Those about one job are in its step.
	Warnings []string

	opts Options
}

// Pending reports whether the clusters differ from the jobs: some step is neither kept nor skipped.
func (p *Plan) Pending() bool {
	return slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Action != Keep && s.Action != Skip })
}

// Err returns every reason why the plan cannot be run, joined: each refused step's, and a [*QuotaError] for each role
// that lacks quota.
func (p *Plan) Err() error {
	var errs []error
	for _, s := range p.Steps {
		if s.Err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.Key, s.Err))
		}
	}
	for _, q := range p.Quotas {
		if !rollout.Covers(q.Limit, q.Needed) {
			errs = append(errs, new(QuotaError(q)))
		}
	}
	return errors.Join(errs...)
}

const (
	// plansAtOnce is how many jobs are planned side by side.
	plansAtOnce = 32
	// cronsAtOnce is how many cron jobs share one listing of their role, for which the scheduler scans every task.
	cronsAtOnce = 100
)

// NewPlan checks and plans all the jobs, and writes nothing. It fails if the jobs or options are invalid, or if a
// cluster cannot be read. What a scheduler would refuse is in [Plan.Err].
func NewPlan(ctx context.Context, jobs []kiruna.Job, opts Options) (*Plan, error) {
	jobs = slices.Clone(jobs)
	for i := range jobs {
		jobs[i].Cluster = cmp.Or(jobs[i].Cluster, opts.Cluster)
	}
	o := joborder.New(jobs)
	if err := check(jobs, o, opts); err != nil {
		return nil, invalid(err)
	}
	places, err := placesToPrune(jobs, opts)
	if err != nil {
		return nil, invalid(err)
	}
	p := &Plan{opts: opts}
	clients, err := p.addJobs(jobs, o)
	if err != nil {
		return nil, err
	}
	for _, where := range places {
		if err := p.addRemovals(ctx, clients[where.cluster], where, jobs); err != nil {
			return nil, err
		}
	}
	if err := p.planSteps(ctx); err != nil {
		return nil, err
	}
	p.arrange(o)
	p.Quotas = sumQuotas(p.Steps, o)
	return p, nil
}

// addJobs adds a step for each job, and returns the clients of their clusters.
func (p *Plan) addJobs(jobs []kiruna.Job, o *joborder.Order) (clients map[string]*kiruna.Client, err error) {
	clients = map[string]*kiruna.Client{}
	named := slices.Concat(o.Named...)
	for i, job := range jobs {
		step := Step{Key: keyOf(job), Job: job, Action: Skip}
		if !p.opts.skips(job) && (!isOneOff(job) || slices.Contains(named, i)) {
			if clients[job.Cluster] == nil {
				if clients[job.Cluster], err = p.opts.Connect(job.Cluster); err != nil {
					return nil, fmt.Errorf("%s: %w", step.Key, err)
				}
			}
			step.client = clients[job.Cluster]
		}
		p.Steps = append(p.Steps, step)
	}
	for _, name := range o.Unknown {
		if !p.opts.skips(jobs[name.Job]) {
			p.Warnings = append(p.Warnings, name.Message+", and so is not waited for")
		}
	}
	return clients, nil
}

func check(jobs []kiruna.Job, o *joborder.Order, opts Options) error {
	switch {
	case opts.Connect == nil:
		return errors.New("the options have no Connect")
	case opts.Parallel < 0:
		return fmt.Errorf("the number of jobs at a time is %d", opts.Parallel)
	case opts.Partial && len(opts.Prune) > 0:
		return errors.New("pruning needs all the jobs")
	case opts.Cluster != "" && !slices.ContainsFunc(jobs, func(j kiruna.Job) bool { return !opts.skips(j) }):
		return fmt.Errorf("no job is for cluster %q", opts.Cluster)
	}
	clusters := map[aurora.JobKey][]string{}
	for _, job := range jobs {
		if slices.ContainsFunc(clusters[job.Key()], func(c string) bool { return joborder.MayBeSame(c, job.Cluster) }) {
			return fmt.Errorf("%s is given twice", keyOf(job))
		}
		clusters[job.Key()] = append(clusters[job.Key()], job.Cluster)
		if err := job.Validate(); err != nil {
			return err
		}
	}
	if len(o.Unknown) > 0 && !opts.Partial {
		return o.Unknown[0]
	}
	if _, cycle := o.Sorted(); cycle != nil {
		return cycle
	}
	return nil
}

// role is a role in a cluster.
type role struct{ cluster, name string }

func roleOf(key Key) role { return role{key.Cluster, key.Job.Role} }

// planSteps fills in the steps that are not skipped.
func (p *Plan) planSteps(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(plansAtOnce)
	crons := map[role][]*Step{}
	for i := range p.Steps {
		s := &p.Steps[i]
		if s.client == nil {
			continue
		}
		switch {
		case s.Removal != nil:
			group.Go(func() error { return s.refuseFor(s.planRemoval(ctx)) })
		case s.Job.Service:
			group.Go(func() error { return s.refuseFor(s.planService(ctx, p.opts.deploy(s.Key))) })
		case isOneOff(s.Job):
			group.Go(func() error { return s.refuseFor(s.planMigration(ctx)) })
		default:
			crons[roleOf(s.Key)] = append(crons[roleOf(s.Key)], s)
		}
	}
	for _, steps := range crons {
		for chunk := range slices.Chunk(steps, cronsAtOnce) {
			group.Go(func() error { return planCrons(ctx, chunk) })
		}
	}
	return group.Wait()
}

// refuseFor records an error that is about the step's job, and returns one that the other jobs would meet too.
func (s *Step) refuseFor(err error) error {
	switch {
	case endsPlanning(err):
		return fmt.Errorf("%s: %w", s.Key, err)
	case err != nil:
		s.Action, s.Err = Refuse, err
	}
	return nil
}

func endsPlanning(err error) bool {
	return jobstate.IsLasting(err) || jobstate.IsOutage(err) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// planCrons plans some cron jobs of one role.
func planCrons(ctx context.Context, steps []*Step) error {
	jobs := make([]kiruna.Job, len(steps))
	for i, s := range steps {
		jobs[i] = s.Job
	}
	plans, err := steps[0].client.PlanCron(ctx, jobs...)
	switch {
	case err != nil && (len(steps) == 1 || endsPlanning(err)):
		return steps[0].refuseFor(err)
	case err != nil: // find out which of them are at fault
		return errors.Join(planCrons(ctx, steps[:len(steps)/2]), planCrons(ctx, steps[len(steps)/2:]))
	}
	for i, s := range steps {
		s.Cron = plans[i]
		switch {
		case s.Cron.Blocked:
			s.Action, s.Err = Refuse, errors.New("a job with that key is running, and has no schedule: kill it first")
		case s.Cron.New:
			s.Action = Create
		case s.Cron.NoChange():
			s.Action = Keep
		default:
			s.Action = Update
		}
	}
	return nil
}

func (s *Step) planService(ctx context.Context, opts canary.Options) (err error) {
	if s.Service, err = canary.Plan(ctx, s.client, s.Job, opts); err != nil {
		return err
	}
	switch p := s.Service; {
	case p.Blocked:
		return blockedBy(p.Active)
	case p.Held != "":
		s.Action = Hold
	case p.Adopts:
		s.Action = Resume
	case p.NoChange():
		s.Action = Keep
	case len(p.Updated)+len(p.Removed)+len(p.Unchanged) == 0:
		s.Action = Create
	default:
		s.Action = Update
	}
	return nil
}

func blockedBy(update kiruna.UpdateKey) error {
	return fmt.Errorf("%w: update %s holds it", kiruna.ErrJobUpdating, update)
}
