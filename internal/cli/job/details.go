package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/observer"
)

// configJSON is what some of a job's instances run, and what each of them takes.
type configJSON struct {
	Instances []int32  `json:"instances,omitempty"` // none for a cron job's template
	Image     string   `json:"image,omitempty"`
	CPU       float64  `json:"cpu"`
	RAM       int64    `json:"ram_mb"`
	Disk      int64    `json:"disk_mb"`
	GPU       int64    `json:"gpu,omitempty"`
	Ports     []string `json:"ports,omitempty"`
}

func describeConfig(config *aurora.TaskConfig) configJSON {
	sum := taskconfig.Sum(config.Resources)
	return configJSON{Image: imageOf(config.Container), CPU: sum.CPU, RAM: sum.RAM, Disk: sum.Disk, GPU: sum.GPU, Ports: sum.Ports}
}

func imageOf(container *aurora.Container) string {
	switch {
	case container == nil:
	case container.Docker != nil:
		return container.Docker.Image
	case container.Mesos == nil || container.Mesos.Image == nil:
	case container.Mesos.Image.Docker != nil:
		return container.Mesos.Image.Docker.Name + ":" + container.Mesos.Image.Docker.Tag
	case container.Mesos.Image.Appc != nil:
		return container.Mesos.Image.Appc.Name + "@" + container.Mesos.Image.Appc.ImageId
	}
	return ""
}

func (c configJSON) String() string {
	parts := []string{fmt.Sprintf("%s CPU, %d MB RAM, %d MB disk", app.FormatCores(c.CPU), c.RAM, c.Disk)}
	if c.GPU > 0 {
		parts = append(parts, fmt.Sprintf("%d GPU", c.GPU))
	}
	if len(c.Ports) > 0 {
		parts = append(parts, "ports "+app.JoinCommas(c.Ports))
	}
	if c.Image != "" {
		parts = append(parts, "image "+c.Image)
	}
	return strings.Join(parts, ", ")
}

// describeConfigs groups instances by the image and resources of their newest tasks.
func describeConfigs(tasks []*aurora.ScheduledTask) []configJSON {
	configs, newest := []configJSON{}, task.ByInstance(tasks)
	position := map[string]int{}
	for _, id := range slices.Sorted(maps.Keys(newest)) {
		config := describeConfig(newest[id].AssignedTask.Task)
		i, seen := position[config.String()]
		if !seen {
			i, position[config.String()], configs = len(configs), len(configs), append(configs, config)
		}
		configs[i].Instances = append(configs[i].Instances, id)
	}
	return configs
}

// recentFailure is how far back job status counts failures.
const recentFailure = 24 * time.Hour

// failuresJSON is an instance's recent crashes.
type failuresJSON struct {
	Instance int32          `json:"instance"`
	Count    int            `json:"count"`
	Last     linkedTaskJSON `json:"last"`

	last *aurora.ScheduledTask
}

func (a commands) describeFailures(tasks []*aurora.ScheduledTask) []failuresJSON {
	failures, crashes := []failuresJSON{}, task.CrashesSince(tasks, a.SchedulerNow().Add(-recentFailure))
	for _, id := range slices.Sorted(maps.Keys(crashes)) {
		last := crashes[id][0]
		f := failuresJSON{id, len(crashes[id]), linkedTaskJSON{TaskJSON: app.DescribeTask(last)}, last}
		f.Last.Message = task.LastMessage(last)
		failures = append(failures, f)
	}
	return failures
}

type linkedTaskJSON struct {
	app.TaskJSON
	ObserverURL string `json:"observer_url,omitempty"`
}

// addLinks adds the addresses of the scheduler's page for a job, and of the observers' pages for its Thermos tasks.
func (a commands) addLinks(ctx context.Context, status *jobStatusJSON, key aurora.JobKey, tasks []*aurora.ScheduledTask, observers *observer.Client) (err error) {
	if status.URL, err = a.jobPage(ctx, key); err != nil {
		return err
	}
	var linked []*linkedTaskJSON
	for i := range status.Tasks {
		linked = append(linked, &status.Tasks[i])
	}
	for i := range status.Failures {
		linked = append(linked, &status.Failures[i].Last)
	}
	byID := task.ByID(tasks)
	for _, t := range linked {
		if executor := byID[t.TaskID].AssignedTask.Task.ExecutorConfig; t.Host == "" || executor == nil || executor.Name != aurora.AURORA_EXECUTOR_NAME {
			continue
		}
		// A host whose name cannot be part of an address just has no link.
		if t.ObserverURL, err = observers.TaskURL(ctx, t.Host, t.TaskID); err != nil && !errors.Is(err, observer.ErrUnreachable) {
			return err
		}
	}
	return nil
}

// jobPage returns the address of the scheduler's page for a job: under the cluster's proxy_url, or else at the leader.
func (a commands) jobPage(ctx context.Context, key aurora.JobKey) (string, error) {
	var base string
	if name := a.Settings.Flags.Lookup("cluster").Value.String(); name != "" {
		clusters, err := a.Settings.Clusters()
		if err != nil {
			return "", err
		}
		base = clusters[name].ProxyURL
	}
	if base == "" {
		leader, err := a.Client.Leader(ctx)
		if err != nil {
			return "", err
		}
		base = leader
	}
	page, err := url.Parse(base)
	if err != nil || page.Host == "" {
		return "", errors.New("the cluster's proxy_url is not an address such as https://aurora.example.com") // it may hold a password
	}
	page.User = nil
	return page.JoinPath("scheduler", key.Role, key.Environment, key.Name).String(), nil
}

// maxLinks is how many observers' pages are printed. JSON has them all.
const maxLinks = 3

// printDetails prints what a job runs, and its pages: those of crashed tasks first.
func (a commands) printDetails(status jobStatusJSON) {
	for _, config := range status.Configs {
		a.PrintDetail("Resources%s: %s", ofSome(config.Instances, len(status.Configs)), config)
	}
	if status.URL != "" {
		a.PrintDetail("Scheduler: %s", status.URL)
	}
	var links []string
	add := func(t linkedTaskJSON, which string) {
		if t.ObserverURL != "" && !slices.ContainsFunc(links, func(link string) bool { return strings.HasSuffix(link, t.ObserverURL) }) && len(links) < maxLinks {
			links = append(links, fmt.Sprintf("Observer, %sinstance %d: %s", which, t.Instance, t.ObserverURL))
		}
	}
	for _, f := range status.Failures {
		add(f.Last, "last failure of ")
	}
	for _, t := range status.Tasks {
		add(t, "")
	}
	for _, link := range links {
		a.PrintDetail("%s", link)
	}
}

// ofSome names a configuration's instances, if the job has other configurations.
func ofSome(instances []int32, configs int) string {
	if configs == 1 {
		return ""
	}
	return " of " + task.NameInstances(instances)
}

// adviseOnFailures says how to read the log of the latest crash.
func (a commands) adviseOnFailures(ctx context.Context, failures []failuresJSON, observerURL string) {
	if len(failures) == 0 || a.Out.JSON {
		return
	}
	latest := slices.MaxFunc(failures, func(f, g failuresJSON) int {
		return cmp.Or(f.Last.Since.Compare(g.Last.Since), cmp.Compare(g.Instance, f.Instance))
	})
	for _, command := range a.SuggestLogs(ctx, []*aurora.ScheduledTask{latest.last}, observerURL) {
		a.Out.Notef("To read the latest failure's errors:")
		a.Out.Notef("  %s", command)
	}
}
