package apply_test

import (
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
)

func TestAVersionBumpReadsInAFewLinesAJob(t *testing.T) {
	onRig(t, func(r *scene) {
		release := func(version string) []kiruna.Job {
			jobs := services(30, "java -Xmx1g -jar till-"+version+".jar --db postgres://app:hunter2@db"+strings.Repeat(" --flag", 40))
			for i := range jobs {
				jobs[i].Production = true
			}
			return jobs
		}
		r.setQuota(45)
		r.given(release("1.4")...)
		plan := r.plan(apply.Options{}, release("1.5")...)
		text := plan.String()
		r.Says(text, "till-1.4.jar", "till-1.5.jar", "Role shop:\n  quota      sufficient")
		r.Equal("quotas", strings.Count(text, "sufficient"), 1)
		if lines := strings.Count(text, "\n"); lines > 30*5+5 || len(text) > 30*300 {
			r.Fatalf("the plan has %d lines and %d bytes:\n%s", lines, len(text), text)
		}
		r.Equal("a secret", strings.Contains(string(plan.Steps[0].Service.Changes[0].Fields[0].New), "hunter2"), false)
		r.Says(string(plan.Unmasked().Steps[0].Service.Changes[0].Fields[0].New), "hunter2")
	})
}
