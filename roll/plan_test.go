package roll_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/roll"
)

// plan returns each group of a preview as a line, with the jobs that it warns of.
func (f *fleet) plan(hosts ...string) (p *roll.Preview, lines []string) {
	p, err := roll.Plan(f.t.Context(), f.newClient(), hosts, f.opts)
	f.must(err)
	for _, g := range p.Groups {
		line := fmt.Sprint(g.Name, g.Hosts)
		for _, w := range g.Warnings {
			line += fmt.Sprintf(" %s:%s", w.Job.Name, w.Kind)
		}
		lines = append(lines, line)
	}
	return p, lines
}

func TestPlan(t *testing.T) {
	scenario(t, "says what is down or cannot move, and writes nothing", func(t *testing.T, f *fleet) {
		f.start(service("single"), hostA)
		f.start(pinned("db", hostB), hostB)
		f.start(pinned("pair", hostC), hostC, hostC)
		f.start(oneOff("report"), hostD)
		f.ok(f.Admin().DrainHosts(t.Context(), hostSet("agent-05", "agent-06")))
		agentsReads := 0
		f.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.URL.Path == "/agents" {
				agentsReads++
			}
			return next.RoundTrip(req)
		}
		p, groups := f.plan(agents(5)...)
		equal(t, "groups", groups, []string{"agent-01[agent-01] single:down", "agent-02[agent-02] db:pinned", "agent-03[agent-03] pair:cannot_move", "agent-04[agent-04] report:"})
		equal(t, "marked", p.Marked, []string{"agent-05"})
		if len(p.Warnings) != 1 || p.Warnings[0].Host != "agent-06" {
			t.Errorf("warnings are %v, want one of agent-06", p.Warnings)
		}
		files, err := os.ReadDir(filepath.Dir(f.opts.StateFile))
		f.must(err)
		equal(t, "writes, files, and reads of /agents", []int{f.writes(), len(files), agentsReads}, []int{0, 0, 1})
	})

	hosts := auroratest.Hosts(8)
	hosts[0].Attributes, hosts[1].Attributes = nil, map[string]string{"rack": "rack-1,rack-2"}
	scenario(t, "groups", func(t *testing.T, f *fleet) {
		f.opts.GroupBy = "rack"
		p, groups := f.plan(agents(7)...)
		equal(t, "groups", groups, []string{"rack-1[agent-03]", "rack-2[agent-04 agent-05 agent-06]", "rack-3[agent-07]", "agent-01[agent-01]", "agent-02[agent-02]"})
		equal(t, "warnings", fmt.Sprint(p.Warnings), "[taken one at a time, for having no rack or several: agent-01, agent-02]")

		f.setFile(version1(t))
		f.opts.Failed = []string{"agent-05"}
		_, groups = f.plan(agents(8)...)
		equal(t, "on a rerun", groups, []string{"resumed[agent-02 agent-03 agent-04 agent-05 agent-06]", "rack-3[agent-08]"})
		equal(t, "the file", f.file(), version1(t))

		f.opts.GroupBy = "rakc"
		_, err := roll.Plan(t.Context(), f.newClient(), agents(8), f.opts)
		wantError(t, err, kiruna.ErrNotFound, `no host has the attribute "rakc"`)
	}, auroratest.WithHosts(hosts...))
}
