package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	coordinatorTimeout = time.Minute
	maxCoordinatorBody = 1 << 20
)

// slaMinInstances returns the size below which a job has no count or percentage SLA.
func (s *Scheduler) slaMinInstances() int {
	if s.settings.Stock {
		return 20
	}
	return 1
}

// ifSLAAllows runs act if the policy lets the task go: at once, or when its coordinator has answered.
func (s *Scheduler) ifSLAAllows(t *task, policy *aurora.SlaPolicy, params map[string]any, act func()) {
	if c := policy.CoordinatorSlaPolicy; c != nil {
		s.askCoordinator(t, c, params, act)
	} else if s.meetsSLAWithout(t, policy) {
		act()
	}
}

// meetsSLAWithout checks a count or percentage policy. One that would let no task go is eased to let one.
func (s *Scheduler) meetsSLAWithout(t *task, policy *aurora.SlaPolicy) bool {
	active := len(t.job.active)
	if !*t.config.Production || active < s.slaMinInstances() {
		return true
	}
	count, percent := policy.CountSlaPolicy, policy.PercentageSlaPolicy
	duration := seconds(orZero(count).DurationSecs + orZero(percent).DurationSecs)
	others := 0
	for _, other := range t.job.active {
		if other != t && other.Status == running && s.nowMs()-other.since() > duration.Milliseconds() {
			others++
		}
	}
	switch {
	case others == active-1:
		return true
	case count != nil:
		return int64(others) >= count.Count
	default:
		return float64(others)/float64(active)*100 >= percent.Percentage
	}
}

// askCoordinator sends the question, unless another one to the same URL is still unanswered.
func (s *Scheduler) askCoordinator(t *task, policy *aurora.CoordinatorSlaPolicy, params map[string]any, act func()) {
	address, leader := policy.CoordinatorUrl, s.leader
	if s.asking[address] {
		return
	}
	s.asking[address] = true
	name := fmt.Sprintf("%s/%s/%d", clusterName, jobPath(t.job.key), t.instance())
	question := map[string]any{"task": name, "taskConfig": simpleJSON(reflect.ValueOf(t.ScheduledTask))}
	maps.Copy(question, params)
	key := "drain"
	if policy.StatusKey != nil {
		key = *policy.StatusKey
	}
	s.wg.Go(func() {
		answer, err := s.post(address, name, question)
		s.lock()
		defer s.unlock()
		delete(s.asking, address)
		if err == nil && approves(answer, key) && !s.suspended && s.leader == leader {
			act()
		}
	})
}

func (s *Scheduler) post(address, task string, question map[string]any) (answer map[string]any, err error) {
	body, err := json.Marshal(question)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(s.ctx, coordinatorTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = url.Values{"task": {task}}.Encode() // in place of the URL's own query
	req.Header.Set("Accept", "*/*")
	resp, err := s.settings.Coordinator.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("status %d", resp.StatusCode)
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, maxCoordinatorBody)).Decode(&answer)
	return answer, err
}

// approves reads an answer as Java does: a string passes for a boolean, and any other type is a refusal.
func approves(answer map[string]any, key string) bool {
	for _, v := range answer {
		switch v.(type) {
		case bool, string, nil:
		default:
			return false
		}
	}
	return strings.EqualFold(fmt.Sprint(answer[key]), "true")
}
