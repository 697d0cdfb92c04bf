package apply

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// order says which jobs wait for which. It knows them by their positions in a list.
type order struct {
	keys []Key
	// named has the jobs that each names in its release's After, and earlier the same job in the cluster before.
	named, earlier [][]int
	unknown        []orderError
}

// orderError is a fault in one name of a job's After.
type orderError struct {
	job, name int
	message   string
}

func (e orderError) Error() string { return e.message }

func newOrder(jobs []kiruna.Job) *order {
	o := &order{named: make([][]int, len(jobs)), earlier: make([][]int, len(jobs))}
	positions := map[aurora.JobKey][]int{}
	for i, job := range jobs {
		o.keys = append(o.keys, keyOf(job))
		if same := positions[job.Key()]; len(same) > 0 {
			o.earlier[i] = []int{same[len(same)-1]}
		}
		positions[job.Key()] = append(positions[job.Key()], i)
	}
	for i, job := range jobs {
		for n, key := range job.After() {
			name := Key{job.Cluster, key}
			elsewhere := func(j int) bool { return !sameJob(name, o.keys[j]) }
			found := slices.DeleteFunc(slices.Clone(positions[key]), elsewhere)
			if len(found) == 0 {
				message := fmt.Sprintf("%s comes after %s, which is not among the jobs", o.keys[i], name)
				o.unknown = append(o.unknown, orderError{i, n, message})
			}
			o.named[i] = append(o.named[i], found...)
		}
	}
	return o
}

// after returns the jobs that one waits for.
func (o *order) after(job int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.named[job], o.earlier[job]))))
}

// before returns the jobs that one waits for, and those that they wait for in turn.
func (o *order) before(job int) map[int]bool {
	found := map[int]bool{}
	for next := o.after(job); len(next) > 0; next = next[1:] {
		if !found[next[0]] {
			found[next[0]] = true
			next = append(next, o.after(next[0])...)
		}
	}
	return found
}

// sorted returns the jobs so that each follows those it waits for. If some wait for each other, it returns those.
func (o *order) sorted() (jobs, cycle []int) {
	var (
		path  []int
		done  = make([]bool, len(o.keys))
		visit func(job int)
	)
	visit = func(job int) {
		if done[job] || cycle != nil {
			return
		}
		if i := slices.Index(path, job); i >= 0 {
			cycle = append(slices.Clone(path[i:]), job)
			return
		}
		path = append(path, job)
		for _, other := range o.after(job) {
			visit(other)
		}
		path = path[:len(path)-1]
		done[job] = true
		jobs = append(jobs, job)
	}
	for job := range o.keys {
		visit(job)
	}
	return jobs, cycle
}

// cycles returns an error for the first cycle among the jobs, if there is one.
func (o *order) cycles(jobs []kiruna.Job) []orderError {
	_, cycle := o.sorted()
	if cycle == nil {
		return nil
	}
	var (
		fault orderError
		names []string
	)
	for i, job := range cycle {
		names = append(names, o.keys[job].String())
		if i > 0 && slices.Contains(o.named[cycle[i-1]], job) {
			fault = orderError{job: cycle[i-1], name: slices.Index(jobs[cycle[i-1]].After(), o.keys[job].Job)}
		}
	}
	fault.message = "the jobs wait for each other: " + strings.Join(names, " after ")
	return []orderError{fault}
}

// Order returns the jobs in an order in which to deploy them one at a time. Each follows those among them that its
// release names, and the same job in earlier clusters. If some wait for each other, the error is [ErrInvalid].
func Order(jobs []kiruna.Job) ([]kiruna.Job, error) {
	o := newOrder(jobs)
	positions, cycle := o.sorted()
	if cycle != nil {
		return nil, invalid(o.cycles(jobs)[0])
	}
	ordered := make([]kiruna.Job, len(jobs))
	for i, position := range positions {
		ordered[i] = jobs[position]
	}
	return ordered, nil
}

// arrange works out what depends on the order, once each step has been planned by itself.
func (p *Plan) arrange(o *order) {
	positions, _ := o.sorted()
	held := make([]bool, len(p.Steps))
	for _, i := range positions {
		held[i] = p.Steps[i].Action == Hold || slices.ContainsFunc(o.after(i), func(j int) bool { return held[j] })
	}

	// From the last job to the first, so that all that follow a job have been settled when it is.
	needed := make([]bool, len(p.Steps))
	for _, i := range slices.Backward(positions) {
		s := &p.Steps[i]
		if s.Migration != nil && s.Action != Keep && !needed[i] {
			s.Action, s.Err = Skip, nil
		}
		changes := s.changes() && !held[i]
		for _, j := range o.after(i) {
			p.Steps[j].awaited = p.Steps[j].awaited || changes || s.awaited
		}
		needs := changes || s.Migration != nil && needed[i] // one that has been run passes the need on
		for _, j := range o.named[i] {
			needed[j] = needed[j] || needs
			// A release that fails in one cluster should leave the next one's database alone.
			for _, k := range o.earlier[i] {
				if needs && p.Steps[j].Migration != nil && !o.before(k)[j] {
					o.earlier[j] = append(o.earlier[j], k)
				}
			}
		}
	}

	// Removals come after all else, and so does each job after those before it if they go one at a time.
	later := false
	for i, s := range slices.Backward(p.Steps) {
		p.Steps[i].awaited = s.awaited || later
		later = later || s.Action == Remove || s.changes() && p.opts.Parallel == 1
	}

	positions, _ = o.sorted()
	for _, i := range positions {
		s := &p.Steps[i]
		s.after = o.after(i)
		for _, j := range s.after {
			before := p.Steps[j]
			if before.Action != Skip {
				s.After = append(s.After, before.Key)
			}
			if before.changes() {
				before.Stage++
			}
			s.Stage = max(s.Stage, before.Stage)
		}
	}
}
