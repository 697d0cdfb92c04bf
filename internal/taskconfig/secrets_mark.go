package taskconfig

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// secretsKey is in the metadata of an update whose job had secrets in variables. Whoever reads the job's history has no
// variables, so it says where in the executor's data they are, as in "120-127 301-333". It holds nothing of them.
const secretsKey = "kiruna.secrets"

// SecretsMark returns the metadata from which [MarkedSecrets] finds the secrets again, or nil if the executor's data
// has none of them.
func SecretsMark(config *aurora.TaskConfig, secrets []string) []*aurora.Metadata {
	var spans []string
	for _, secret := range secrets {
		escaped, _ := json.Marshal(secret) // a string cannot fail
		for _, form := range [][]byte{rawJSON(secret), escaped} {
			inner := string(form[1 : len(form)-1])
			if at := strings.Index(dataOf(config), inner); at >= 0 {
				spans = append(spans, fmt.Sprintf("%d-%d", at, at+len(inner)))
				break
			}
		}
	}
	if spans == nil {
		return nil
	}
	return []*aurora.Metadata{{Key: secretsKey, Value: strings.Join(spans, " ")}}
}

// MarkedSecrets returns the secrets that an update's metadata points to in its configuration, which may be nil.
func MarkedSecrets(config *aurora.TaskConfig, metadata []*aurora.Metadata) (secrets []string) {
	data := dataOf(config)
	for _, m := range metadata {
		if m.Key != secretsKey {
			continue
		}
		for span := range strings.FieldsSeq(m.Value) {
			var (
				from, to uint
				secret   string
			)
			_, err := fmt.Sscanf(span, "%d-%d", &from, &to)
			inside := err == nil && from < to && to <= uint(len(data))
			if inside && json.Unmarshal([]byte(`"`+data[from:to]+`"`), &secret) == nil {
				secrets = append(secrets, secret)
			}
		}
	}
	return secrets
}

func dataOf(config *aurora.TaskConfig) string {
	if config == nil || config.ExecutorConfig == nil {
		return ""
	}
	return config.ExecutorConfig.Data
}
