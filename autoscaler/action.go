package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/kiruna-sdk/kiruna/autoscaler/internal/pluginpb"
	"github.com/kiruna-sdk/kiruna/scale"
)

// In a dry run the agent sends dryRunCount, and puts the real count in the action's meta.
const (
	dryRunCount    = -1
	dryRunCountKey = "nomad_autoscaler.dry_run.count"
)

func parseAction(a *pluginpb.Action, p policy) (scale.Action, error) {
	meta, err := parseMeta(a.GetMeta().GetValue())
	if err != nil {
		return scale.Action{}, err
	}
	count, dryRun := a.GetCount(), p.dryRun
	if count == dryRunCount {
		dryRun = true
		if count, err = strconv.ParseInt(meta[dryRunCountKey], 10, 64); err != nil {
			return scale.Action{}, fmt.Errorf("a dry run needs a whole number in its meta, under %q", dryRunCountKey)
		}
	}
	switch {
	case count == 0:
		return scale.Action{}, errors.New("a job cannot be scaled to 0, since a scale-up needs an instance to copy: set the policy's min to 1 or more")
	case count < 0 || count > math.MaxInt32:
		return scale.Action{}, fmt.Errorf("the count %d is out of range", count)
	}
	return scale.Action{Count: int(count), Reason: a.GetReason(), Metadata: meta, DryRun: dryRun, UnhealthyFirst: p.unhealthyFirst}, nil
}

// parseMeta reads a JSON object, if there is one. Values that are not strings stay as JSON.
func parseMeta(data []byte) (map[string]string, error) {
	if len(data) == 0 {
		return nil, nil
	}
	var object map[string]json.RawMessage
	if err := json.Unmarshal(data, &object); err != nil {
		return nil, fmt.Errorf("the action's meta is not a JSON object: %w", err)
	}
	meta := make(map[string]string, len(object))
	for key, raw := range object {
		var value string
		if json.Unmarshal(raw, &value) != nil {
			value = string(raw)
		}
		meta[key] = value
	}
	return meta, nil
}
