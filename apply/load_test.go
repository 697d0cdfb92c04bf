package apply_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

func yamlJob(name string) string {
	return fmt.Sprintf("{role: shop, environment: prod, name: %q, service: true, cpu: 1, ram: 1GB, disk: 1GB, processes: [{name: run, command: run}]}", name)
}

// comingAfter has each name on a line of its own, from the second.
func comingAfter(name string, others ...string) string {
	return "{release: {after: [\n " + strings.Join(others, ",\n ") + "]}, " + yamlJob(name)[1:]
}

const auroraTask = "task = Task(processes=[Process(name='run', cmdline='run')], resources=Resources(cpu=1, ram=GB, disk=GB))\n"

func auroraJob(name string) string {
	return fmt.Sprintf("Service(cluster='west', role='shop', environment='prod', name=%q, task=task)", name)
}

func TestLoad(t *testing.T) {
	type files = map[string]string // "-> x" is a link
	needsItsIncluder := files{
		"j/a.aurora": "NAME = 'a'\ninclude('b.aurora')\njobs = [" + auroraJob("a") + "]",
		"j/b.aurora": auroraTask + "label = NAME",
	}
	for name, test := range map[string]struct {
		files          files
		paths          string // "j" if empty
		opts           apply.LoadOptions
		jobs, problems string
		warnings       int
	}{
		"a folder, by name": {jobs: "a b c", files: files{
			"j/a.yaml": yamlJob("a"), "j/b/b.YML": yamlJob("b"), "j/c.aurora": auroraTask + "jobs = [" + auroraJob("c") + "]",
			"j/README.md": "no", "j/.hidden.yaml": "no", "j/.git/config.json": "no", "j/a.yaml~": "no",
		}},
		"named files, in order and once": {paths: "b.job j j/a.yaml ./j/", jobs: "b a", files: files{"j/a.yaml": yamlJob("a"), "b.job": yamlJob("b")}},
		"links": {jobs: "a b", files: files{
			"j/a.yaml": yamlJob("a"), "j/again.yaml": "-> a.yaml", "j/loop": "-> .", "j/more": "-> ../elsewhere", "elsewhere/b.yaml": yamlJob("b"),
		}},
		"variables and a prelude among the jobs": {
			jobs: "x y", opts: apply.LoadOptions{Variables: map[string]string{"name": "x"}, Prelude: "j/site.aurora", Ignore: []string{"./j/vars.yaml"}},
			files: files{"j/a.yaml": yamlJob("${var.name}"), "j/vars.yaml": "name: x", "j/site.aurora": auroraTask, "j/y.aurora": "jobs = [" + auroraJob("y") + "]"},
		},
		"included definitions and data": {jobs: "z", files: files{
			"j/common.aurora": auroraTask, "j/data.json": `{"size": 1}`,
			"j/z.aurora": "include('common.aurora')\ndata = open('j/data.json').read()\njobs = [" + auroraJob("z") + "]",
		}},
		"an included file keeps its own jobs": {jobs: "a b", files: files{
			"j/a.aurora": "include('b.aurora')\njobs = [" + auroraJob("a") + "]", "j/b.aurora": auroraTask + "jobs = [" + auroraJob("b") + "]",
		}},
		"a job that comes with an include counts once": {jobs: "b a", files: files{
			"j/a.aurora": "include('b.aurora')\njobs = jobs + [" + auroraJob("a") + "]", "j/b.aurora": auroraTask + "jobs = [" + auroraJob("b") + "]",
		}},
		"one key in two clusters":     {jobs: "a a", files: files{"j/e.yaml": "{cluster: east, " + yamlJob("a")[1:], "j/w.yaml": "{cluster: west, " + yamlJob("a")[1:]}},
		"an empty folder, skipped":    {files: files{"j/a.yaml": yamlJob("a"), "j/sub/": ""}, opts: apply.LoadOptions{SkipFragments: true}, jobs: "a", warnings: 1},
		"a folder that is kept empty": {files: files{"j/a.yaml": yamlJob("a"), "j/sub/.gitkeep": ""}, jobs: "a"},
		"a fragment, skipped":         {files: needsItsIncluder, opts: apply.LoadOptions{SkipFragments: true}, jobs: "a", warnings: 1},

		"a fragment":                          {files: needsItsIncluder, problems: "j/b.aurora:2"},
		"one job in two files":                {files: files{"j/a.yaml": yamlJob("a"), "j/b.yaml": yamlJob("a")}, problems: "j/b.yaml: job shop/prod/a is also in j/a.yaml"},
		"an unset variable":                   {files: files{"j/a.yaml": yamlJob("${var.name}")}, problems: "j/a.yaml:1: name"},
		"every file at fault":                 {files: files{"j/a.yaml": yamlJob("a"), "j/b.yaml": "", "j/c.aurora": auroraTask, "j/d.json": `{"x": 1}`}, problems: "j/b.yaml j/c.aurora j/d.json"},
		"a broken link":                       {files: files{"j/a.yaml": yamlJob("a"), "j/more": "-> missing"}, problems: "j/more"},
		"a submodule that is not checked out": {files: files{"j/a.yaml": yamlJob("a"), "j/team/sub/.git": ""}, problems: "j/team/sub: empty"},
		"an empty folder":                     {files: files{"j/a.yaml": yamlJob("a"), "j/sub/": ""}, problems: "j/sub: empty"},
		"an unknown name":                     {files: files{"j/a.yaml": comingAfter("a", "b", "c"), "j/b.yaml": yamlJob("b")}, problems: "j/a.yaml:3: release.after[1]: shop/prod/c,"},
		"a cycle":                             {files: files{"j/a.yaml": comingAfter("a", "b"), "j/b.yaml": comingAfter("b", "a")}, problems: "j/b.yaml:2: each other"},
		"a missing path":                      {paths: "j missing", files: files{"j/a.yaml": yamlJob("a")}, problems: "missing:"},
		"a folder with no files":              {paths: "j empty", files: files{"j/a.yaml": yamlJob("a"), "empty/README": ""}, problems: "empty: the folder has no job files"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for path, text := range test.files {
				err := os.MkdirAll(filepath.Dir(path), 0o777)
				if target, isLink := strings.CutPrefix(text, "-> "); isLink {
					err = errors.Join(err, os.Symlink(target, path))
				} else if !strings.HasSuffix(path, "/") {
					err = errors.Join(err, os.WriteFile(path, []byte(text+"\n"), 0o666))
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			jobs, warnings, err := apply.Load(t.Context(), strings.Fields(cmp.Or(test.paths, "j")), test.opts)
			var names []string
			for _, job := range jobs {
				names = append(names, job.Name)
			}
			if strings.Join(names, " ") != test.jobs || len(warnings) != test.warnings || errors.As(err, new(*jobfile.Error)) != (test.problems != "") {
				t.Fatalf("got %q, %v, %v", names, warnings, err)
			}
			for word := range strings.FieldsSeq(test.problems) {
				if !strings.Contains(filepath.ToSlash(err.Error()), word) {
					t.Errorf("%q is not in: %v", word, err)
				}
			}
		})
	}
}
