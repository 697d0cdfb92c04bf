package canary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/api"
	prometheus "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	queryTimeout = 30 * time.Second
	// slowAnswer is how long a plan waits for Prometheus, and how long a bake does before it says so.
	slowAnswer = 3 * time.Second
	// maxQueries is how many instances are asked about at once.
	maxQueries = 8
)

var (
	errNoData = errors.New("no data")
	// errBadURL repeats nothing of the URL, which may hold a password.
	errBadURL = errors.New("checks need the URL of Prometheus, as http[s]://[user:password@]host[:port][/path], " +
		"with special characters percent-encoded")
)

// checker asks checks of Prometheus. Its methods return a [*Failure] for a check that fails. Any other error is no
// verdict.
type checker struct{ api prometheus.API }

func newChecker(opts Options) (checker, error) {
	if len(opts.Checks) == 0 {
		return checker{}, nil
	}
	u, err := url.Parse(opts.Prometheus)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return checker{}, errBadURL
	}
	if strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return checker{}, errBadURL // a password was taken for a host and a path
	}
	client, err := api.NewClient(api.Config{Address: opts.Prometheus, Client: opts.HTTPClient})
	return checker{prometheus.NewAPI(client)}, err
}

// ask returns nil if every check passes for the tasks. With each, every task must also have samples of its own.
func (c checker) ask(ctx context.Context, checks []string, on canaries, each bool) (noVerdict error) {
	for _, check := range checks {
		err := c.askOne(ctx, check, on)
		if err == nil && each {
			err = c.findEach(ctx, check, on)
		}
		if isFailure(err) {
			return &Failure{describe(check, err)}
		}
		if err != nil && noVerdict == nil {
			noVerdict = errors.New(describe(check, err))
		}
	}
	return noVerdict
}

func (c checker) askOne(ctx context.Context, check string, on canaries) (noVerdict error) {
	query, err := on.expand(check)
	if err != nil {
		return err
	}
	samples, err := c.query(ctx, query, time.Time{})
	if err != nil {
		return err
	}
	var zeros model.Vector
	for _, s := range samples {
		switch {
		case s.Histogram != nil: // whose Value is 0
			noVerdict = cmp.Or(noVerdict, fmt.Errorf("%s is a histogram, not 1 or 0", s.Metric))
		case s.Value == 0:
			zeros = append(zeros, s)
		case s.Value != 1:
			noVerdict = cmp.Or(noVerdict, fmt.Errorf("%s is %v, not 1 or 0", s.Metric, s.Value))
		}
	}
	// A ratio of no errors to no requests is NaN. A comparison with that gives 0, or 1 if inverted, and tells nothing.
	doubtful := zeros
	if len(zeros) == 0 && noVerdict == nil && inverted.MatchString(query) {
		doubtful = samples
	}
	if len(doubtful) == 0 {
		return noVerdict
	}
	sound, err := c.withoutNaN(ctx, query, doubtful)
	switch {
	case err != nil:
		return err
	case len(zeros) > 0 && len(sound) > 0:
		return &Failure{sound[0].Metric.String() + " is 0"}
	case len(sound) < len(doubtful):
		i := slices.IndexFunc(doubtful, func(s *model.Sample) bool { return !slices.Contains(sound, s) })
		return fmt.Errorf("%s comes from NaN, as a ratio does with no traffic", doubtful[i].Metric)
	}
	return nil
}

// withoutNaN returns those of a query's samples that do not come from a comparison with NaN.
func (c checker) withoutNaN(ctx context.Context, query string, samples model.Vector) (model.Vector, error) {
	sound := slices.Clone(samples)
	for _, side := range comparedSides(query) {
		values, err := c.query(ctx, side, samples[0].Timestamp.Time())
		if err != nil && !errors.Is(err, errNoData) && parseError(err) == nil {
			return nil, err
		}
		for _, value := range values {
			if math.IsNaN(float64(value.Value)) {
				sound = slices.DeleteFunc(sound, func(s *model.Sample) bool { return agree(s.Metric, value.Metric) })
			}
		}
	}
	return sound, nil
}

// agree reports whether two series have the same values for the labels that both have.
func agree(a, b model.Metric) bool {
	for name, value := range a {
		if other, has := b[name]; has && other != value && name != model.MetricNameLabel {
			return false
		}
	}
	return true
}

// findEach asks a check that names instances about each one alone. The answer for all of them cannot show that one has
// no series, least of all if it is a sum.
func (c checker) findEach(ctx context.Context, check string, on canaries) error {
	whole, _ := on.expand(check) // it has been asked already
	missing := make([]*aurora.ScheduledTask, len(on.tasks))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxQueries)
	for i, t := range on.tasks {
		group.Go(func() error {
			query, err := canaries{on.job, on.tasks[i : i+1]}.expand(check)
			if err == nil && query != whole {
				_, err = c.query(ctx, query, time.Time{})
			}
			if errors.Is(err, errNoData) {
				missing[i] = t
				return nil
			}
			return err
		})
	}
	err := group.Wait()
	missing = slices.DeleteFunc(missing, func(t *aurora.ScheduledTask) bool { return t == nil })
	if err == nil && len(missing) > 0 {
		return fmt.Errorf("no data for %s", task.NameInstances(task.Instances(missing)))
	}
	return err
}

// try asks the checks before there is anything to judge. One that Prometheus cannot parse is an error, since it could
// never give a verdict. No answer is only a warning.
func (c checker) try(ctx context.Context, checks []string, on canaries) (warnings []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, slowAnswer)
	defer cancel()
	for _, check := range checks {
		query, _ := on.expand(check) // its placeholders have been checked
		_, err := c.query(ctx, query, time.Time{})
		if refusal := parseError(err); refusal != nil {
			return nil, errors.New(describe(check, refusal))
		}
		if err != nil && !errors.Is(err, errNoData) {
			warnings = []string{"the canary may get no verdict: " + describe(check, err)}
		}
	}
	return warnings, nil
}

// query returns the samples of a complete answer, or errNoData. The zero time is Prometheus's own present.
func (c checker) query(ctx context.Context, query string, at time.Time) (model.Vector, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	value, warnings, _, err := c.api.Query(ctx, query, at)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // the URL may hold a token, as its user or in its query
	}
	if err != nil {
		return nil, fmt.Errorf("no answer from Prometheus: %w", err)
	}
	// Prometheus 2.48 to 2.53 put hints on style among the warnings.
	warnings = slices.DeleteFunc(warnings, func(w string) bool { return strings.HasPrefix(w, "PromQL info:") })
	if len(warnings) > 0 {
		return nil, fmt.Errorf("the data may be partial: %s", text.List(warnings, "; "))
	}
	switch value := value.(type) {
	case *model.Scalar:
		return model.Vector{{Value: value.Value, Timestamp: value.Timestamp}}, nil
	case model.Vector:
		if len(value) == 0 {
			return nil, errNoData
		}
		return value, nil
	}
	return nil, errors.New("the result is not an instant vector or a scalar")
}

// parseError returns Prometheus's reason for refusing a query as written, or nil.
func parseError(err error) error {
	if refusal, ok := errors.AsType[*prometheus.Error](err); ok && refusal.Type == prometheus.ErrBadData {
		return errors.New(refusal.Msg)
	}
	return nil
}

// describe returns text and not an error that wraps err, or a query's timeout would pass for the caller's.
func describe(check string, err error) string {
	return fmt.Sprintf("check %#q: %s", check, text.Escape(err.Error()))
}
