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
	p, err := roll.Plan(f.Context(), f.newClient(), hosts, f.opts)
	f.OK(err)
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
	scenario(t, "says what is down or cannot move, and writes nothing", func(f *fleet) {
		f.start(service("single"), hostA)
		f.start(pinned("db", hostB), hostB)
		f.start(pinned("pair", hostC), hostC, hostC)
		f.start(oneOff("report"), hostD)
		f.ok(f.Server.Admin().DrainHosts(f.Ctx, hostSet("agent-05", "agent-06")))
		agentsReads := 0
		f.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.URL.Path == "/agents" {
				agentsReads++
			}
			return next.RoundTrip(req)
		}
		p, groups := f.plan(agents(5)...)
		f.Equal("groups", groups, []string{"agent-01[agent-01] single:down", "agent-02[agent-02] db:pinned", "agent-03[agent-03] pair:cannot_move", "agent-04[agent-04] report:"})
		f.Equal("marked", p.Marked, []string{"agent-05"})
		if len(p.Warnings) != 1 || p.Warnings[0].Host != "agent-06" {
			f.Errorf("warnings are %v, want one of agent-06", p.Warnings)
		}
		files, err := os.ReadDir(filepath.Dir(f.opts.StateFile))
		f.OK(err)
		f.Equal("writes, files, and reads of /agents", []int{f.writes(), len(files), agentsReads}, []int{0, 0, 1})
	})

	scenario(t, "names a host that is down, and not one that is full", func(f *fleet) {
		f.start(service("web"), hostA)
		f.OK(f.Server.StopAgent(hostB))
		p, _ := f.plan(hostA, hostB, hostC)
		f.Equal("warnings", len(p.Warnings), 1)
		f.Says(p.Warnings[0].String(), "agent-02: seems to be down")
	}, auroratest.WithHosts(auroratest.Host{Name: hostA, CPU: 0.5}, auroratest.Host{Name: hostB}, auroratest.Host{Name: hostC}))

	hosts := auroratest.Hosts(8)
	hosts[0].Attributes, hosts[1].Attributes = nil, map[string]string{"rack": "rack-1,rack-2"}
	scenario(t, "groups", func(f *fleet) {
		f.opts.GroupBy = "rack"
		p, groups := f.plan(agents(7)...)
		f.Equal("groups", groups, []string{"rack-1[agent-03]", "rack-2[agent-04 agent-05 agent-06]", "rack-3[agent-07]", "agent-01[agent-01]", "agent-02[agent-02]"})
		f.Equal("warnings", fmt.Sprint(p.Warnings), "[taken one at a time, for having no rack or several: agent-01, agent-02]")

		f.setFile(version1(f))
		f.opts.Failed = []string{"agent-05"}
		_, groups = f.plan(agents(8)...)
		f.Equal("on a rerun", groups, []string{"resumed[agent-02 agent-03 agent-04 agent-05 agent-06]", "rack-3[agent-08]"})
		f.Equal("the file", f.file(), version1(f))

		f.opts.GroupBy = "rakc"
		_, err := roll.Plan(f.Ctx, f.newClient(), agents(8), f.opts)
		f.Fails(err, kiruna.ErrNotFound, `no host has the attribute "rakc"`)
	}, auroratest.WithHosts(hosts...))
}
