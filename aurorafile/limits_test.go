package aurorafile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna/aurorafile"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestTheNumberOfIncludesIsLimited(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "empty.aurora", "")
	_, _, err := aurorafile.Load(t.Context(), write(t, "f.aurora", "while True: include('empty.aurora')"), aurorafile.Options{})
	wantError(t, err, "f.aurora:1: there are more includes than the limit of 1000")
}

func TestThreeThousandJobsAreWithinTheLimits(t *testing.T) {
	rig.Long(t)
	shop, err := os.ReadFile("testdata/shop.aurora")
	if err != nil {
		t.Fatal(err)
	}
	jobs := mustLoad(t, string(shop)+"jobs = [jobs[0](name='t%d' % i) for i in range(3000)]")
	if len(jobs) != 3000 {
		t.Errorf("got %d jobs", len(jobs))
	}
}

// Any file gives valid jobs, or problems that are safe to print.
func FuzzFile(f *testing.F) {
	for _, path := range append(sampleFiles, "testdata/shop.aurora") {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(data))
	}
	f.Fuzz(func(t *testing.T, source string) {
		jobs, _, err := load(t, source, aurorafile.Options{})
		if err != nil {
			if wantError(t, err, ""); strings.ContainsAny(err.Error(), "\x00\x1b\r") {
				t.Errorf("the error has control characters: %q", err)
			}
		}
		for _, job := range jobs {
			if err := job.Validate(); err != nil {
				t.Error(err)
			}
		}
	})
}

// Each job has a profile, five processes and merged tasks.
func BenchmarkLoad100Jobs(b *testing.B) {
	source := "class Profile(Struct):\n  version = Required(String)\n  heap = Default(Integer, 512)\njobs = []\n"
	for i := range 100 {
		source += fmt.Sprintf(`
setup = SequentialTask(resources=Resources(cpu=0.5, ram=64*MB, disk=1*GB), processes=[
  Process(name=step, cmdline='%%s app-{{profile.version}}.tgz' %% step) for step in ['fetch', 'check', 'unpack']])
run = Task(name='run', resources=Resources(cpu=2, ram=1*GB, disk=1*GB), processes=[
  Process(name='app', cmdline='java -Xmx{{profile.heap}}m -jar app.jar {{thermos.ports[http]}} {{role}} {{mesos.instance}}'),
  Process(name='stats', cmdline='stats {{thermos.ports[health]}}', ephemeral=True)])
jobs.append(Service(cluster='c', role='shop', environment='prod', name='app%d', instances=10, task=Tasks.concat(setup, run),
  announce=Announcer(), constraints={'host': 'limit:1'}).bind(profile=Profile(version='1.%[1]d')))
`, i)
	}
	path := write(b, filepath.Join(b.TempDir(), "f.aurora"), source)
	b.ReportAllocs()
	for b.Loop() {
		if jobs, _, err := aurorafile.Load(b.Context(), path, aurorafile.Options{}); len(jobs) != 100 {
			b.Fatal(err)
		}
	}
}
