package taskconfig

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// secretsKey is in the metadata of an update whose job had secrets in variables. Whoever reads the job's history has no
// variables, so it says where in the configuration's [textOf] they are, as in "120-127 301-333". It holds nothing of them.
const secretsKey = "kiruna.secrets"

// SecretsMark returns the metadata from which [MarkedSecrets] finds the secrets again, or nil if the configuration
// has none of them.
func SecretsMark(config *aurora.TaskConfig, secrets []string) []*aurora.Metadata {
	var spans []string
	text := textOf(config)
	for _, secret := range secrets {
		escaped, _ := json.Marshal(secret) // a string cannot fail
		for _, form := range [][]byte{rawJSON(secret), escaped} {
			inner := string(form[1 : len(form)-1])
			if at := strings.Index(text, inner); at >= 0 {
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
	for _, m := range metadata {
		if m.Key != secretsKey {
			continue
		}
		text := textOf(config)
		for span := range strings.FieldsSeq(m.Value) {
			var (
				from, to uint
				secret   string
			)
			_, err := fmt.Sscanf(span, "%d-%d", &from, &to)
			inside := err == nil && from < to && to <= uint(len(text))
			if inside && json.Unmarshal([]byte(`"`+text[from:to]+`"`), &secret) == nil {
				secrets = append(secrets, secret)
			}
		}
	}
	return secrets
}

// SecretsOf returns the secrets that the marks of some updates point to.
func SecretsOf(updates []*aurora.JobUpdateDetails) (secrets []string) {
	for _, u := range updates {
		if desired := u.Update.Instructions.DesiredState; desired != nil {
			secrets = append(secrets, MarkedSecrets(desired.Task, u.Update.Summary.Metadata)...)
		}
	}
	return secrets
}

// HasSecretsMark reports whether an update's details can show a secret.
func HasSecretsMark(u *aurora.JobUpdateSummary) bool {
	return slices.ContainsFunc(u.Metadata, func(m *aurora.Metadata) bool { return m.Key == secretsKey })
}

// textOf returns the free text of a configuration: the executor's data, and then the rest as JSON. Stored marks point
// into it, so it can only grow at its end. Sets are sorted, since the scheduler keeps no order, and Docker's parameters
// come last, since it may fill them in.
func textOf(config *aurora.TaskConfig) string {
	if config == nil {
		return ""
	}
	var fields []string
	for _, uri := range config.MesosFetcherUris {
		fields = append(fields, uri.Value)
	}
	for _, m := range config.Metadata {
		fields = append(fields, m.Value)
	}
	slices.Sort(fields)
	fields = slices.Compact(fields)
	if container := config.Container; container != nil && container.Docker != nil {
		fields = append(fields, container.Docker.Image)
		for _, parameter := range container.Docker.Parameters {
			fields = append(fields, parameter.Value)
		}
	}
	return cmp.Or(config.ExecutorConfig, new(aurora.ExecutorConfig)).Data + string(rawJSON(fields))
}
