package taskconfig

import (
	"slices"
	"testing"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func config() *aurora.TaskConfig {
	return &aurora.TaskConfig{
		ExecutorConfig:   &aurora.ExecutorConfig{Name: "e", Data: "v1"},
		Resources:        []*aurora.Resource{{NumCpus: new(1.0)}, {RamMb: new(int64(64))}},
		Metadata:         []*aurora.Metadata{{Key: "a"}, {Key: "b"}},
		MesosFetcherUris: []*aurora.MesosFetcherURI{{Value: "a"}, {Value: "b"}},
		Constraints: []*aurora.Constraint{
			{Name: "rack", Constraint: &aurora.TaskConstraint{Value: &aurora.ValueConstraint{Values: []string{"1", "2"}}}},
			{Name: "host", Constraint: &aurora.TaskConstraint{Limit: &aurora.LimitConstraint{Limit: 1}}},
		},
	}
}

func TestEqualIgnoresOrder(t *testing.T) {
	c := config()
	slices.Reverse(c.Constraints[0].Constraint.Value.Values)
	slices.Reverse(c.Constraints)
	slices.Reverse(c.Resources)
	slices.Reverse(c.Metadata)
	slices.Reverse(c.MesosFetcherUris)
	if !Equal(config(), c) {
		t.Error("the order of sets made a difference")
	}
}

func TestEqualSeesChanges(t *testing.T) {
	for name, change := range map[string]func(*aurora.TaskConfig){
		"data":     func(c *aurora.TaskConfig) { c.ExecutorConfig.Data = "v2" },
		"resource": func(c *aurora.TaskConfig) { *c.Resources[1].RamMb++ },
		"metadata": func(c *aurora.TaskConfig) { c.Metadata = c.Metadata[:1] },
		"uri":      func(c *aurora.TaskConfig) { c.MesosFetcherUris[0].Value = "c" },
		"value":    func(c *aurora.TaskConfig) { c.Constraints[0].Constraint.Value.Values[0] = "3" },
		"negated":  func(c *aurora.TaskConfig) { c.Constraints[0].Constraint.Value.Negated = true },
		"limit":    func(c *aurora.TaskConfig) { c.Constraints[1].Constraint.Limit.Limit++ },
	} {
		c := config()
		if change(c); Equal(config(), c) {
			t.Errorf("missed a change of %s", name)
		}
	}
}
