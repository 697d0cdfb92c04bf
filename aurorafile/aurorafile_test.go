package aurorafile_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/aurorafile"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// helper defines job(name, command, fields...) on one line, so that a test's own source starts on line 2.
const helper = `job = lambda name='j', cmd='true', **kw: Job(cluster='c', role='r', environment='devel', name=name, task=SimpleTask('p', cmd))(**kw)` + "\n"

func write(t testing.TB, path, contents string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(contents), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, source string, options aurorafile.Options) ([]kiruna.Job, []jobfile.Problem, error) {
	t.Helper()
	return aurorafile.Load(t.Context(), write(t, filepath.Join(t.TempDir(), "f.aurora"), source), options)
}

func mustLoad(t *testing.T, source string) []kiruna.Job {
	t.Helper()
	jobs, _, err := load(t, source, aurorafile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return jobs
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if _, ok := errors.AsType[*jobfile.Error](err); !ok || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want a *jobfile.Error with %q", err, want)
	}
}

func wantCommand(t *testing.T, jobs []kiruna.Job, err error, want string) {
	t.Helper()
	if err != nil || jobs[0].Processes[0].Command != want {
		t.Errorf("got %+v, %v; want the command %q", jobs, err, want)
	}
}

func TestChoosingJobs(t *testing.T) {
	const source = helper + `jobs = [job('web'), job('web', cluster='west'), job('web', environment='prod'), job('db'),
  job('{{which}}'), job('bad', '{{unbound}}', cluster='north', contact=None)]`
	for _, test := range []struct{ jobs, cluster, want, wantError string }{
		{jobs: "db", want: "c/r/devel/db"},
		{jobs: "db r/prod/web db", want: "c/r/prod/web c/r/devel/db"},
		{jobs: "west/r/devel/web c/r/devel/web", want: "c/r/devel/web west/r/devel/web"},
		{jobs: "bound", want: "c/r/devel/bound"},
		{jobs: "web", cluster: "west", want: "west/r/devel/web"},
		{cluster: "west", want: "west/r/devel/web"},
		{jobs: "r/devel/web", wantError: "could be any of c/r/devel/web, west/r/devel/web"},
		{jobs: "devel/db", wantError: `no job "devel/db", only c/r/devel/web, `},
		{jobs: "c/r/devel/db", cluster: "west", wantError: `is not for cluster "west"; the file has c/r/devel/db`},
		{cluster: "south", want: ""},
		{wantError: "contact: must be text or a number, not NoneType (job north/r/devel/bad)"},
	} {
		options := aurorafile.Options{Jobs: strings.Fields(test.jobs), Cluster: test.cluster, Bindings: map[string]string{"which": "bound"}}
		jobs, warnings, err := load(t, source, options)
		if test.wantError != "" {
			wantError(t, err, test.wantError)
			continue
		}
		var got []string
		for _, j := range jobs {
			got = append(got, strings.Join([]string{j.Cluster, j.Role, j.Environment, j.Name}, "/"))
		}
		if err != nil || !slices.Equal(got, strings.Fields(test.want)) || (len(warnings)+len(jobs) == 6) != (test.jobs == "") {
			t.Errorf("%+v: got %v, warnings %v, error %v", test, got, warnings, err)
		}
	}
}

func TestBindingsBeatOnlyThoseOfTheJob(t *testing.T) {
	jobs, _, err := load(t, helper+`
class Profile(Struct):
  a = Default(String, 'a-{{b}}')
  b = Default(String, 'b')
j = job(instances='{{n}}', task=SimpleTask('p', '{{outer}} {{inner}} {{role}} {{p.a}} {{p.b}} {{instances}}').bind(inner='task'))
jobs = [j.bind(outer='file', p=Profile())]`,
		aurorafile.Options{Bindings: map[string]string{"outer": "x=1", "inner": "x", "role": "x", "p.b": "x", "n": "3"}})
	wantCommand(t, jobs, err, "x=1 task r a-b x 3")

	_, _, err = load(t, helper+"jobs = [job()]", aurorafile.Options{Bindings: map[string]string{"a b": ""}})
	wantError(t, err, `cannot bind "a b"`)
}

func TestObjects(t *testing.T) {
	for expression, want := range map[string]string{
		`job().name()`: "j",
		`job(name='{{role}}-x').name().get().upper()`:                                      "R-X",
		`'%s %s' % (job().has_tier(), job().tier() is Empty)`:                              "False True",
		`'%s %s' % (job().name() == 'j', job().name() == String('j'))`:                     "False True",
		`'on' if job().service() else 'off'`:                                               "on",
		`job().task().processes()[0].name()`:                                               "p",
		`job(constraints={'a': 1}).constraints().get()['a'] * 2`:                           "11",
		`job().task().resources().ram().get() / 1000`:                                      "1073741",
		`String('{{a}}{{b}}') % {'a': 1.0, 'b': 2}`:                                        "1.02",
		`Integer('{{a}}').bind(a=' 7 ')`:                                                   "7",
		`Choice([Integer, Boolean])('TRUE')`:                                               "True",
		`job(tier='ours', production=True).tier()`:                                         "ours",
		`Units.resources_max([Resources(cpu='{{c}}'), Resources(cpu=9)]).cpu() % {'c': 1}`: "1.0",
		`Tasks.concat(job().task(), job().task()).finalization_wait()`:                     "60",
		`len(Tasks.combine(job().task(), job().task()).processes().get())`:                 "1",
		`Options.python({'a': 1}, {'off': False})`:                                         "-a 1 --off",
	} {
		jobs, _, err := load(t, helper+"jobs = [job(cmd=str("+expression+"))]", aurorafile.Options{})
		wantCommand(t, jobs, err, want)
	}
	// What is unescaped is filled in where it stands.
	jobs, _, err := load(t, helper+`jobs = [job(task=SimpleTask('p', '{{&role}}').bind(role='inner'))]`, aurorafile.Options{})
	wantCommand(t, jobs, err, "inner")
}

func TestErrorsGiveTheLine(t *testing.T) {
	for source, want := range map[string]string{
		"":                  `f.aurora: the file has no jobs`,
		"jobs = [1]":        `f.aurora: jobs[0] must be a Job, not int`,
		"Job(instance=2)":   `f.aurora:2: Job has no field "instance"; did you mean "instances"?`,
		"job(service=true)": `; or did you mean "True"?`,
		"Servic()":          `; or did you mean "Service"?`,
		"os.getenv('USER')": `f.aurora:2: name "os" is not defined; import it`,
		"class list(Struct): pass\n[] == list() or 1 / 0":                                         `f.aurora:3: division by zero`,
		"for a, b in ['abc']:\n  pass\npass":                                                      `f.aurora:2: 2 values are needed here, not 3`,
		"jobs = [job(), job()]":                                                                   `f.aurora:1: job c/r/devel/j is in the list twice`,
		"'''\n\n'''\nx = Packer.copy()":                                                           `f.aurora:5: name "Packer" is not defined; if your site's client defines it, define it in a prelude`,
		"Process(\n  name='a',\n  cmd='b')":                                                       `f.aurora:4: Process has no field "cmd"`,
		"Task(\n  processes=['a'])":                                                               `f.aurora:3: processes[0]: must be a Process, not string`,
		"\nSequentialTask(constraints=order('a'))":                                                `f.aurora:3: a task that has constraints already`,
		"jobs = [Job(\n  role='r')]":                                                              `f.aurora:2: cluster: is required`,
		"jobs = [job()(\n  instances='x')]":                                                       `f.aurora:3: instances: this string is not a whole number (job c/r/devel/j)`,
		"jobs = [job()(\n  cron_schedule='x')]":                                                   `f.aurora:3: cron_schedule: `,
		"jobs = [job(priority='{{mesos.instance}}')]":                                             `priority: "{{mesos.instance}}" has no value until the task starts`,
		"jobs = [job(cmd='{{task}}')]":                                                            `turning a whole Task into text is not supported`,
		"jobs = [job(cmd='{{production}}', tier='ours')]":                                         `{{production}} with a tier of the cluster's own is not supported`,
		"jobs = [job(container=Docker(image='{{docker.image[a][b]}}'))]":                          `container.image: looking up {{docker.image}} in a registry is not supported`,
		"jobs = [job(instances=100, constraints={'dedicated': 'r/a'})]":                           `max_total_failures: must be at least 2`,
		"jobs = [job(constraints={'r': 'a', '{{role}}': 'b'})]":                                   `two keys are filled in as "r"`,
		"raise ValueError('\\x1b[2J')":                                                            `f.aurora:2: \x1b[2J`,
		"p = Process(name='a/b',\n  cmdline='x')\njobs = [job(task=job().task()(processes=[p]))]": `f.aurora:2: task.processes[0].name: "a/b" must not`,
	} {
		_, _, err := load(t, helper+source, aurorafile.Options{})
		wantError(t, err, want)
	}
}

func TestErrorsDoNotRepeatTheEnvironment(t *testing.T) {
	t.Setenv("TOKEN", "hunter2")
	for _, use := range []string{"int(s)", "float(s)", "'%d' % s", "jobs = [job(instances=s)]", "jobs = [job(service=s)]", "jobs = [job(cmd=s + '{{x}}')]"} {
		_, _, err := load(t, helper+"import os\ns = os.environ['TOKEN']\n"+use, aurorafile.Options{})
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got error %v", use, err)
		}
	}
}

func TestDictsAndKeywordsHaveTheOrderOfPython2(t *testing.T) {
	t.Setenv("OTHER", "")
	for expression, want := range map[string]string{
		"' '.join({'a': 1, 'b': 2, 'c': 3})":                 "a c b",
		"java_options(a=1, b=2, c=3)":                        "-a 1 -c 3 -b 2",
		"python_options(q=1, i=2, a=3)":                      "-q 1 -i 2 -a 3",
		"sorted(job().task().resources().get())[0]":          "cpu",
		"str(('OTHER', '') in sorted(os.environ.items()))":   "True",
		"job(**job().get()).name().get()":                    "j",
		"' '.join(keywords(a=job(**job().get()), b=2, c=3))": "a c b",
	} {
		jobs, _, err := load(t, helper+withKeywords+"jobs = [job(cmd="+expression+")]", aurorafile.Options{})
		wantCommand(t, jobs, err, want)
	}
}

const withKeywords = "import os; keywords = lambda **kw: kw\n"

func TestAnOrderThatCannotBeKnownIsRefused(t *testing.T) {
	for _, source := range []string{
		"' '.join(os.environ)", "[v for k, v in os.environ.items()]", "list(job().get())", "list(dict(os.environ, a=1))",
		"list(os.environ.copy())", "list(keywords(**job().get()))", "list(dict(a=1, **job().get()))",
		"sorted(os.environ, key=len)", "java_options(**job().task().resources().get())",
	} {
		_, _, err := load(t, helper+withKeywords+source, aurorafile.Options{})
		wantError(t, err, "f.aurora:3: going through a dict of unknown order")
	}
}

// Thermos runs only one of the processes of a name, and their order says which.
func TestMergedProcessesOfOneNameAreKeptWhole(t *testing.T) {
	jobs := mustLoad(t, helper+"jobs = [job(task=Tasks.combine(SimpleTask('fetch', 'a'), SimpleTask('fetch', 'b')))]")
	if strings.Count(dataOf(t, jobs[0]), `"name":"fetch"`) != 2 {
		t.Errorf("got %s", dataOf(t, jobs[0]))
	}
}

// A folder's files with no jobs are passed over, so a job in such a file could be pruned.
func TestJobsThatAreNotInAListAreNotTakenForNone(t *testing.T) {
	for _, source := range []string{"jobs = job()", "jobs = {'a': job()}", "jobs = {'a': job()}.itervalues()", "jobs = [].append(job())"} {
		_, _, err := load(t, helper+source, aurorafile.Options{})
		if wantError(t, err, "jobs must be a list"); errors.Is(err, jobfile.ErrNoJobs) {
			t.Errorf("%s: got %v, which is ErrNoJobs", source, err)
		}
	}
}

func TestAnEmptyCommandIsSentAsItIs(t *testing.T) {
	jobs, warnings, err := load(t, helper+"jobs = [job(cmd='')]", aurorafile.Options{})
	if err != nil || !strings.Contains(jobs[0].Executor.Data, `"cmdline":""`) || len(warnings) != 1 || !strings.Contains(warnings[0].Message, "the same task.processes.p.cmdline") {
		t.Errorf("got %+v, %v, %v; want the empty command, and one warning that says so", jobs, warnings, err)
	}
}

func TestWhatAJobCannotSayIsKeptWhole(t *testing.T) {
	for fields, why := range map[string]string{
		`cmd='{{thermos.ports[http]}}', announce=Announcer(portmap={})`: "the same announce.portmap",
		`announce=Announcer(portmap={'a': 'b'})`:                        "the same resources",
	} {
		jobs, warnings, err := load(t, helper+"jobs = [job("+fields+")]", aurorafile.Options{})
		if err != nil || jobs[0].Executor == nil || len(jobs[0].Ports) != 1 || !strings.Contains(fmt.Sprint(warnings), why) {
			t.Errorf("%s: got %+v, %v, %v", fields, jobs, warnings, err)
		}
	}
}

func TestIncludesAndThePreludeShareGlobals(t *testing.T) {
	t.Chdir(t.TempDir())
	site := t.TempDir()
	write(t, filepath.Join(site, "more.aurora"), helper)
	write(t, "lib/a.aurora", "count += 1\ninclude('b.aurora')")
	write(t, "lib/b.aurora", "def command(): return '%s %d' % (word, count)\nProcess, Task = None, None")
	write(t, "jobs/f.aurora", `
count, word = 0, 'early'
for i in range(2): include('../lib/a.aurora')
word = 'late'
jobs = [job(cmd=command())]`)
	options := aurorafile.Options{Prelude: write(t, filepath.Join(site, "prelude.aurora"), "include('more.aurora')")}
	jobs, _, err := aurorafile.Load(t.Context(), "jobs/f.aurora", options)
	wantCommand(t, jobs, err, "late 2")

	write(t, "bad.aurora", "include('lib/bad.aurora')")
	for source, want := range map[string]string{"\n1 / 0": "lib/bad.aurora:2: division by zero", "\n\nx = (": `lib/bad.aurora:3: "(" is never closed`} {
		write(t, "lib/bad.aurora", source)
		_, _, err = aurorafile.Load(t.Context(), "bad.aurora", aurorafile.Options{})
		wantError(t, err, want)
	}
}

func TestAFileReadsOnlyItsOwnAndTheWorkingDirectory(t *testing.T) {
	top := t.TempDir()
	secret, own := write(t, filepath.Join(top, "secret"), "x = 1"), write(t, filepath.Join(top, "jobs", "data"), "own")
	t.Chdir(filepath.Dir(write(t, filepath.Join(top, "work", "data"), "working")))
	if err := errors.Join(os.Symlink(secret, "out"), os.Symlink("..", "up"), os.Symlink(own, "in"), os.Symlink("../none", "dangling")); err != nil {
		t.Skip(err)
	}
	run := func(source string) ([]kiruna.Job, error) {
		jobs, _, err := aurorafile.Load(t.Context(), write(t, "../jobs/f.aurora", helper+source), aurorafile.Options{})
		return jobs, err
	}
	for path, want := range map[string]string{"data": "working", "../jobs/data": "own", own: "own", "in": "own"} {
		jobs, err := run(fmt.Sprintf("with open(%q) as f:\n  jobs = [job(cmd=f.read())]", path))
		wantCommand(t, jobs, err, want)
	}
	for _, path := range []string{secret, "../secret", "../none", "../work/out", "../work/up/secret"} {
		for _, function := range []string{"open", "include"} {
			_, err := run(fmt.Sprintf("%s(%q)", function, path))
			wantError(t, err, "is under neither the working directory nor that of the job file")
		}
	}
	for source, want := range map[string]string{
		"open('dangling')":             "path escapes",
		"open('.')":                    "not a regular file",
		"open('data', 'w')":            "can only read",
		"import os\nos.system('true')": "f.aurora:3: os.system is not supported",
	} {
		_, err := run(source)
		wantError(t, err, want)
	}
}

func TestAMissingFileAndAnEndedContextAreNotProblemsOfTheFile(t *testing.T) {
	if _, _, err := aurorafile.Load(t.Context(), "testdata/none.aurora", aurorafile.Options{}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v, want ErrNotExist", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := aurorafile.Load(ctx, sampleFiles[1], aurorafile.Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want Canceled", err)
	}
}
