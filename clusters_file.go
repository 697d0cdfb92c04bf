package kiruna

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

const maxClustersSize = 1 << 20

// readClusters returns the elements of a file that holds a list, or the values of one that holds an object, in order.
func readClusters(path string) ([]Cluster, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := text.ReadAtMost(text.NewReader(f), path, maxClustersSize, "MiB")
	if err != nil {
		return nil, err
	}
	clusters, offset, err := parseClusters(data)
	if err != nil {
		return nil, fmt.Errorf("%s:%d: %w", path, 1+bytes.Count(data[:offset], []byte("\n")), err)
	}
	return clusters, nil
}

// parseClusters returns, with an error, the offset of the fault in data.
func parseClusters(data []byte) (clusters []Cluster, offset int64, err error) {
	// A Decoder's offsets of syntax errors are unreliable, so check the syntax first. The Decoder then cannot fail.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return nil, max(syntax.Offset-1, 0), syntax
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	shape, _ := dec.Token()
	if shape != json.Delim('[') && shape != json.Delim('{') {
		return nil, dec.InputOffset(), errors.New("want a list of clusters, or an object whose values are clusters")
	}
	for dec.More() {
		if shape == json.Delim('{') {
			_, _ = dec.Token() // the key, which means nothing
		}
		var (
			entry   json.RawMessage
			cluster Cluster
		)
		_ = dec.Decode(&entry)
		start := dec.InputOffset() - int64(len(entry))
		switch wrong, ok := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(entry, &cluster)); {
		case !ok:
			clusters = append(clusters, cluster)
		case wrong.Field == "":
			return nil, start, fmt.Errorf(`want a cluster, as in [{"name": "north", "zk": "zk1"}], not a JSON %s`, wrong.Value)
		default:
			return nil, start + wrong.Offset, fmt.Errorf("%s must be of type %s, not a JSON %s", wrong.Field, wrong.Type, wrong.Value)
		}
	}
	return clusters, 0, nil
}
