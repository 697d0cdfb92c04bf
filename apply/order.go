package apply

import (
	"slices"

	"github.com/kiruna-sdk/kiruna/internal/joborder"
)

// arrange works out what depends on the order, once each step has been planned by itself.
func (p *Plan) arrange(o *joborder.Order) {
	positions, _ := o.Sorted()
	held := make([]bool, len(p.Steps))
	for _, i := range positions {
		held[i] = p.Steps[i].Action == Hold || slices.ContainsFunc(o.After(i), func(j int) bool { return held[j] })
	}

	// From the last job to the first, so that all that follow a job have been settled when it is.
	needed := make([]bool, len(p.Steps))
	for _, i := range slices.Backward(positions) {
		s := &p.Steps[i]
		if s.Migration != nil && s.Action != Keep && !needed[i] {
			s.Action, s.Err = Skip, nil
		}
		changes := s.changes() && !held[i]
		for _, j := range o.After(i) {
			p.Steps[j].awaited = p.Steps[j].awaited || changes || s.awaited
		}
		needs := changes || s.Migration != nil && needed[i] // one that has been run passes the need on
		for _, j := range o.Named[i] {
			needed[j] = needed[j] || needs
			// A release that fails in one cluster should leave the next one's database alone.
			for _, k := range o.Earlier[i] {
				if needs && p.Steps[j].Migration != nil && !o.Before(k)[j] {
					o.Earlier[j] = append(o.Earlier[j], k)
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

	positions, _ = o.Sorted()
	for _, i := range positions {
		s := &p.Steps[i]
		s.after = o.After(i)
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
