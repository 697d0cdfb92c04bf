package taskconfig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// withData returns a configuration whose data has some more keys in its job, its task and its last process.
func withData(executor string, more [3]string) *aurora.TaskConfig {
	data := fmt.Sprintf(`{%s"role":"r","task":{%s"processes":[{"name":"a","cmdline":"x"},{"name":"b",%s"final":false}]}}`, more[0], more[1], more[2])
	return &aurora.TaskConfig{ExecutorConfig: &aurora.ExecutorConfig{Name: executor, Data: data}}
}

func TestWhatMeansTheSameToThermos(t *testing.T) {
	type keys = [3]string
	for name, tt := range map[string]struct {
		a, b keys
		same bool
	}{
		"cluster":                      {keys{`"cluster":"a",`, ``, `"cmdline":"{{role}} {{mesos.instance}}",`}, keys{``, ``, `"cmdline":"{{role}} {{mesos.instance}}",`}, true},
		"nested port":                  {keys{` `, ``, `"cmdline":"{{thermos.ports[p{{mesos.instance}}]}}",`}, keys{``, ``, `"cmdline":"{{thermos.ports[p{{mesos.instance}}]}}",`}, true},
		"http beside shell":            {keys{`"health_check_config":{"health_checker":{"shell":{},"http":{}}},`}, keys{`"health_check_config":{"health_checker":{"shell":{}}},`}, true},
		"rotation that is off":         {keys{2: `"logger":{"rotate":{"backups":1}},`}, keys{2: `"logger":{},`}, true},
		"a process's resources":        {keys{2: `"resources":{"cpu":1},`}, keys{}, true},
		"a float in 17 digits":         {keys{1: `"resources":{"cpu":0.10000000000000001},`}, keys{1: `"resources":{"cpu":0.1},`}, true},
		"an escape":                    {keys{2: `"cmdline":"\u0026\u00e9",`}, keys{2: `"cmdline":"&é",`}, true},
		"cluster in a command":         {keys{`"cluster":"a",`, ``, `"cmdline":"{{cluster}}",`}, keys{`"cluster":"b",`, ``, `"cmdline":"{{cluster}}",`}, false},
		"task's name in a command":     {keys{``, `"name":"a",`, `"cmdline":"{{task.name}}",`}, keys{``, `"name":"b",`, `"cmdline":"{{task.name}}",`}, false},
		"escaped reference":            {keys{`"name":"a",`, ``, `"cmdline":"\u007b{super.name}}",`}, keys{`"name":"b",`, ``, `"cmdline":"\u007b{super.name}}",`}, false},
		"reference around another":     {keys{`"metadata":[1],`, ``, `"cmdline":"{{metadata[{{mesos.instance}}]}}",`}, keys{`"metadata":[2],`, ``, `"cmdline":"{{metadata[{{mesos.instance}}]}}",`}, false},
		"reference in a portmap's key": {keys{`"name":"a","announce":{"portmap":{"{{name}}":"http"}},`}, keys{`"name":"b","announce":{"portmap":{"{{name}}":"http"}},`}, false},
		"unbound name of a task":       {keys{1: `"name":"{{typo}}",`}, keys{}, false},
		"unknown key":                  {keys{`"extra":1,`}, keys{}, false},
		"unknown key of a process":     {keys{2: `"nice":0,`}, keys{}, false},
		"key in another case":          {keys{2: `"Daemon":false,`}, keys{}, false},
		"null":                         {keys{`"contact":null,`}, keys{}, false},
		"unread key of a wrong type":   {keys{`"constraints":[],`}, keys{}, false},
		"the older format":             {keys{`"instance":0,"cluster":"a",`}, keys{`"instance":0,"cluster":"b",`}, false},
		"large integers":               {keys{1: `"max_failures":9007199254740993,`}, keys{1: `"max_failures":9007199254740992,`}, false},
		"large numbers, unknown key":   {keys{`"id":1.00000000000000000001,`}, keys{`"id":1.00000000000000000002,`}, false},
		"half a character":             {keys{2: `"cmdline":"\ud800",`}, keys{2: `"cmdline":"\ud801",`}, false},
		"no lifecycle":                 {keys{`"lifecycle":{},`}, keys{}, false},
		"no checker":                   {keys{`"health_check_config":{"health_checker":{}},`}, keys{}, false},
		"default announcer":            {keys{`"announce":{},`}, keys{}, false},
		"empty portmap":                {keys{`"announce":{"portmap":{}},`}, keys{`"announce":{},`}, false},
		"default logger":               {keys{2: `"logger":{},`}, keys{}, false},
		"zero for a default":           {keys{1: `"finalization_wait":0,`}, keys{}, false},
		"zero for a default float":     {keys{`"health_check_config":{"initial_interval_secs":0},`}, keys{}, false},
		"reversed order":               {keys{1: `"constraints":[{"order":["a","b"]}],`}, keys{1: `"constraints":[{"order":["b","a"]}],`}, false},
		"empty order":                  {keys{1: `"constraints":[{"order":[]}],`}, keys{}, false},
		"order of two of one name":     {keys{2: `"cmdline":"1"},{"name":"b","cmdline":"2",`}, keys{2: `"cmdline":"2"},{"name":"b","cmdline":"1",`}, false},
		"two of one name, respelled":   {keys{2: `"cmdline":"1"},{"name":"b",`}, keys{2: `"daemon":false,"cmdline":"1"},{"name":"b",`}, true},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := withData(aurora.AURORA_EXECUTOR_NAME, tt.a), withData(aurora.AURORA_EXECUTOR_NAME, tt.b)
			if Same(a, b) != tt.same || Same(b, a) != tt.same {
				t.Errorf("got the changes %s, want same to be %v", Changes(a, b), tt.same)
			}
			if Same(withData("other", tt.a), withData("other", tt.b)) {
				t.Error("another executor's data was not compared as bytes")
			}
		})
	}
}

func TestDefaultsOfTheSchedulerAreNoChange(t *testing.T) {
	policy := func(key *string) *aurora.SlaPolicy {
		return &aurora.SlaPolicy{CoordinatorSlaPolicy: &aurora.CoordinatorSlaPolicy{StatusKey: key}}
	}
	bare := &aurora.TaskConfig{SlaPolicy: policy(nil), MesosFetcherUris: []*aurora.MesosFetcherURI{{}}}
	full := &aurora.TaskConfig{
		Owner: new(aurora.Identity), ContactEmail: new(""), Production: new(false), TaskLinks: map[string]string{},
		SlaPolicy: policy(new("drain")), MesosFetcherUris: []*aurora.MesosFetcherURI{{Extract: new(false)}},
		Container: &aurora.Container{Mesos: &aurora.MesosContainer{Volumes: []*aurora.Volume{}}},
	}
	if !Same(bare, full) {
		t.Errorf("got the changes %s", Changes(bare, full))
	}
	if full.SlaPolicy = policy(new("")); Same(bare, full) {
		t.Error("an empty status key was taken for an absent one")
	}
}

func FuzzChanges(f *testing.F) {
	f.Add(`"announce":{},`, `"constraints":[{"order":["a"]}],`, `"logger":{"mode":[]},`)
	f.Add(`"health_check_config":[],`, `"constraints":[1],"max_failures":{},`, `"name":7},{`)
	f.Fuzz(func(t *testing.T, job, task, process string) {
		plain, odd := withData(aurora.AURORA_EXECUTOR_NAME, [3]string{}), withData(aurora.AURORA_EXECUTOR_NAME, [3]string{job, task, process})
		forth, back := Changes(plain, odd), Changes(odd, plain)
		if len(forth) != len(back) {
			t.Errorf("got %s one way, and %s the other", forth, back)
		}
		for _, c := range forth {
			if !strings.HasPrefix(c.Path, dataPath) || c.Old == nil && c.New == nil {
				t.Errorf("got the change %s", c)
			}
		}
	})
}
