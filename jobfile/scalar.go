package jobfile

import (
	"errors"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// scalar reads a value from its text, by the type of its field, and never by the type that YAML would guess:
// the tag 1.10 stays "1.10". The unit is "MB" or "B" for a size, and "s" for a time that is given in seconds.
func (d *decoder) scalar(n *yaml.Node, v reflect.Value, path, unit string) {
	if n.Kind != yaml.ScalarNode {
		d.fail(path, "must be a single value; put text that starts with { or [, or holds \": \", in quotes")
		return
	}
	filled, ok := d.fill(n.Value, d.line(path), path)
	if !ok {
		return
	}
	written := strings.TrimSpace(filled)
	var err error
	switch target := v.Addr().Interface().(type) {
	case *string:
		*target = filled
	case *bool:
		*target, err = parseBool(written)
	case *int:
		*target, err = parseInt(written)
	case *int64:
		*target, err = parseInt64(written, unit)
	case *float64:
		*target, err = parseFloat(written)
	case *time.Duration:
		*target, err = d.duration(written, path, unit)
	case *aurora.CronCollisionPolicy:
		*target, err = parseCollisionPolicy(written)
	default:
		err = errors.New("cannot be set from a file")
	}
	if err != nil {
		d.fail(path, "%.64q %v", strings.TrimSpace(n.Value), err) // as written, since a variable may hold a secret
	}
}

var (
	// wholeNumber takes 3.0, which JSON writers produce, but not 3.000, which may mean three thousand.
	wholeNumber   = regexp.MustCompile(`^([+-]?\d+)(\.00?)?$`)
	decimalNumber = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)
	octalLooking  = regexp.MustCompile(`^[+-]?0\d`)

	errOctal = errors.New("could be octal or decimal; drop the leading zero")
	errRange = errors.New("is out of range")
)

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "y", "on":
		return true, nil
	case "false", "no", "n", "off":
		return false, nil
	}
	return false, errors.New("must be true or false")
}

func parseInt(text string) (int, error) {
	parts := wholeNumber.FindStringSubmatch(text)
	switch {
	case parts == nil:
		return 0, errors.New("must be a whole number, in plain digits")
	case octalLooking.MatchString(text):
		return 0, errOctal
	}
	n, err := strconv.Atoi(parts[1])
	if err != nil {
		return 0, errRange
	}
	return n, nil
}

// parseInt64 reads a size, if the field has a unit.
func parseInt64(written, unit string) (int64, error) {
	if unit != "" {
		return text.ParseSize(written, unit)
	}
	n, err := parseInt(written)
	return int64(n), err
}

func parseFloat(text string) (float64, error) {
	switch {
	case !decimalNumber.MatchString(text):
		return 0, errors.New("must be a number, such as 2 or 0.5")
	case octalLooking.MatchString(text):
		return 0, errOctal
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, errRange
	}
	return n, nil
}

func (d *decoder) duration(text, path, unit string) (time.Duration, error) {
	if unit == "s" {
		return parseSeconds(text)
	}
	duration, err := time.ParseDuration(strings.ToLower(text))
	if err == nil {
		return duration, nil
	}
	// encoding/json writes a Job's durations in nanoseconds. Nobody types six zeros to mean seconds.
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && d.isJSON && n%int64(time.Millisecond) == 0 {
		d.warn(path, "%d has no unit, and is read as nanoseconds: %v", n, time.Duration(n))
		return time.Duration(n), nil
	}
	return 0, errors.New("must be a duration with its unit, such as 500ms, 30s or 1h30m")
}

func parseSeconds(text string) (time.Duration, error) {
	seconds, err := parseFloat(text)
	nanoseconds := math.Round(seconds * float64(time.Second))
	if math.Abs(nanoseconds) >= math.MaxInt64 {
		return 0, errRange
	}
	return time.Duration(nanoseconds), err
}

func parseCollisionPolicy(text string) (aurora.CronCollisionPolicy, error) {
	if text == "" {
		return aurora.CronCollisionPolicy_KILL_EXISTING, nil
	}
	policy, err := aurora.CronCollisionPolicyFromString(strings.ToUpper(text))
	if err != nil {
		return 0, errors.New("must be KILL_EXISTING or CANCEL_NEW")
	}
	return policy, nil
}
