package jobfile

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna"
)

// Write writes jobs as Kiruna's YAML, without the fields that are not set. Valid jobs read back the same, but for
// [kiruna.Job.Secrets].
func Write(w io.Writer, jobs ...kiruna.Job) error {
	list := encode(reflect.ValueOf(jobs), "")
	document := mapping(plain("jobs"), list)
	if len(jobs) == 1 {
		document = list.Content[0]
	}
	var out bytes.Buffer
	library := yaml.NewEncoder(&out)
	library.SetIndent(2)
	err := library.Encode(document)
	if err == nil {
		_, err = w.Write(escapeInvisible(out.Bytes()))
	}
	if err != nil {
		return fmt.Errorf("write jobs: %w", err)
	}
	return nil
}

// encode is the inverse of decoder. The YAML library's own encoding would not do: it knows neither sizes nor variables.
func encode(v reflect.Value, unit string) *yaml.Node {
	switch value := v.Interface().(type) {
	case string:
		return encodeText(value)
	case int64:
		return plain(formatSize(value, unit))
	case float64:
		return plain(strconv.FormatFloat(value, 'f', -1, 64))
	case time.Duration:
		return plain(formatDuration(value))
	case map[string]string:
		var pairs []kiruna.KeyValue
		for _, key := range slices.Sorted(maps.Keys(value)) {
			pairs = append(pairs, kiruna.KeyValue{Key: key, Value: value[key]})
		}
		return encodePairs(pairs)
	case []kiruna.KeyValue:
		if !repeatsKey(value) {
			return encodePairs(value)
		}
	}
	switch v.Kind() {
	case reflect.Pointer:
		return encode(v.Elem(), unit)
	case reflect.Struct:
		return encodeFields(v)
	case reflect.Slice:
		return encodeList(v)
	default:
		return plain(fmt.Sprint(v.Interface()))
	}
}

func encodeFields(v reflect.Value) *yaml.Node {
	n := mapping()
	for field, value := range v.Fields() {
		key, option, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		isEmpty := value.IsZero() || (value.Kind() == reflect.Slice || value.Kind() == reflect.Map) && value.Len() == 0
		if key != "-" && (!isEmpty || option != "omitempty") {
			n.Content = append(n.Content, plain(key), encode(value, field.Tag.Get("unit")))
		}
	}
	return n
}

func encodeList(v reflect.Value) *yaml.Node {
	n := &yaml.Node{Kind: yaml.SequenceNode}
	if kind := v.Type().Elem().Kind(); kind == reflect.String || kind == reflect.Int {
		n.Style = yaml.FlowStyle
	}
	for _, item := range v.Seq2() {
		n.Content = append(n.Content, encode(item, ""))
	}
	return n
}

func encodePairs(pairs []kiruna.KeyValue) *yaml.Node {
	n := mapping()
	for _, pair := range pairs {
		n.Content = append(n.Content, encodeText(pair.Key), encodeText(pair.Value))
	}
	return n
}

func repeatsKey(pairs []kiruna.KeyValue) bool {
	keys := map[string]bool{}
	for _, pair := range pairs {
		keys[pair.Key] = true
	}
	return len(keys) < len(pairs)
}

// encodeText leaves the style to the library, which writes several lines as a block, but for the texts that it gets
// wrong.
func encodeText(s string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.ReplaceAll(s, variablePrefix, escapedPrefix)}
	if s == "<<" || strings.TrimLeft(s, " \t\n") != s || strings.ContainsFunc(s, isInvisible) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

func isInvisible(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' && r != '\t' }

// escapeInvisible spells out what the library leaves raw and a terminal would obey, such as a change of direction.
// Such a character stands only between double quotes, where YAML reads the escape.
func escapeInvisible(data []byte) (escaped []byte) {
	for _, r := range string(data) {
		if isInvisible(r) {
			escaped = fmt.Appendf(escaped, `\U%08X`, r)
		} else {
			escaped = append(escaped, string(r)...)
		}
	}
	return escaped
}

func plain(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

func mapping(keysAndValues ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: keysAndValues}
}

// formatSize writes so many of a unit in the largest unit that leaves a whole number.
func formatSize(n int64, unit string) string {
	units := []string{"B", "KB", "MB", "GB", "TB"}
	i := slices.Index(units, unit)
	for ; n != 0 && n%1024 == 0 && i < len(units)-1; i++ {
		n /= 1024
	}
	return strconv.FormatInt(n, 10) + units[i]
}

var zeroTail = regexp.MustCompile(`(h)0m0s$|(m)0s$`)

// formatDuration writes 1h for 1h0m0s.
func formatDuration(d time.Duration) string { return zeroTail.ReplaceAllString(d.String(), "$1$2") }
