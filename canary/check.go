package canary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/api"
	prometheus "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	queryTimeout = 30 * time.Second
	// slowAnswer is how long a plan waits for Prometheus, and how long a bake does before it says so.
	slowAnswer = 3 * time.Second
)

// checker asks checks of Prometheus.
type checker struct {
	api    prometheus.API
	checks []string
}

func newChecker(opts Options) (checker, error) {
	if len(opts.Checks) == 0 {
		return checker{}, nil
	}
	if err := checkPlaceholders(opts.Checks, aurora.JobKey{}, nil); err != nil {
		return checker{}, err
	}
	// The error repeats nothing of the URL. An @ after the host means that a password was taken for a host and a path.
	u, err := url.Parse(opts.Prometheus)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return checker{}, errors.New("checks need the URL of Prometheus, as http[s]://[user:password@]host[:port][/path], with special characters percent-encoded")
	}
	client, err := api.NewClient(api.Config{Address: opts.Prometheus, Client: opts.HTTPClient})
	return checker{prometheus.NewAPI(client), opts.Checks}, err
}

// ask returns nil if every check passes for the tasks, and a [*Failure] if one fails. Any other error is no verdict.
func (c checker) ask(ctx context.Context, job aurora.JobKey, tasks []*aurora.ScheduledTask) (noVerdict error) {
	for _, check := range c.checks {
		switch err := c.askOne(ctx, check, job, tasks); {
		case isFailure(err):
			return &Failure{describe(check, err)}
		case err != nil && noVerdict == nil:
			noVerdict = errors.New(describe(check, err))
		}
	}
	return noVerdict
}

func (c checker) askOne(ctx context.Context, check string, job aurora.JobKey, tasks []*aurora.ScheduledTask) error {
	value, warnings, err := c.query(ctx, check, job, tasks)
	switch {
	case err != nil:
		return err
	case len(warnings) > 0:
		return fmt.Errorf("the data may be partial: %s", text.List(warnings, "; "))
	}
	return judgeSamples(value)
}

// try asks the checks before there is anything to judge. One that Prometheus cannot parse is an error, since it could
// never give a verdict. No answer is only a warning.
func (c checker) try(ctx context.Context, config *aurora.TaskConfig) (warnings []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, slowAnswer)
	defer cancel()
	for _, check := range c.checks {
		_, _, err := c.query(ctx, check, *config.Job, sampleTasks(config))
		if err == nil {
			continue
		}
		if refusal, ok := errors.AsType[*prometheus.Error](err); ok && refusal.Type == prometheus.ErrBadData {
			return nil, errors.New(describe(check, errors.New(refusal.Msg)))
		}
		warnings = []string{"the canary may get no verdict: " + describe(check, err)}
	}
	return warnings, nil
}

func (c checker) query(ctx context.Context, check string, job aurora.JobKey, tasks []*aurora.ScheduledTask) (model.Value, []string, error) {
	query, err := expand(check, job, tasks)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	value, warnings, _, err := c.api.Query(ctx, query, time.Time{}) // at Prometheus's own time
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // the URL may hold a token, as its user or in its query
	}
	if err != nil {
		err = fmt.Errorf("no answer from Prometheus: %w", err)
	}
	return value, warnings, err
}

// describe returns text and not an error that wraps err, or a query's timeout would pass for the caller's.
func describe(check string, err error) string {
	return fmt.Sprintf("check %#q: %s", check, text.Escape(err.Error()))
}

func judgeSamples(value model.Value) (noVerdict error) {
	var samples model.Vector
	switch value := value.(type) {
	case model.Vector:
		samples = value
	case *model.Scalar:
		samples = model.Vector{{Value: value.Value}}
	default:
		return errors.New("the result is not an instant vector or a scalar")
	}
	if len(samples) == 0 {
		return errors.New("no data")
	}
	for _, s := range samples {
		series := s.Metric.String()
		switch {
		case s.Histogram != nil: // whose Value is 0
			noVerdict = cmp.Or(noVerdict, fmt.Errorf("%s is a histogram, not 1 or 0", series))
		case s.Value == 0:
			return &Failure{series + " is 0"}
		case s.Value != 1 && noVerdict == nil:
			noVerdict = fmt.Errorf("%s is %v, not 1 or 0", series, s.Value)
		}
	}
	return noVerdict
}

func isFailure(err error) bool { return errors.As(err, new(*Failure)) }
