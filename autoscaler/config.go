package main

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
)

// defaultTimeout leaves a scale-up its minute's wait for ids that are being killed, and as long again for a failover.
const defaultTimeout = 2 * time.Minute

// config is the target block of the agent's configuration.
type config struct {
	settings *connect.Settings
	timeout  time.Duration
}

func parseConfig(block map[string]string) (config, error) {
	c := config{settings: connect.NewSettings()}
	if _, ok := block["password"]; ok {
		return c, errors.New(`no key takes a password: set AURORA_PASSWORD for the agent, or use "password-file"`)
	}
	keys := pflag.NewFlagSet("config", pflag.ContinueOnError)
	keys.AddFlagSet(c.settings.Flags)
	keys.DurationVar(&c.timeout, "timeout", defaultTimeout, "")
	keys.Bool("abort-stuck-scale-ups", false, "") // stored configurations may have it, and it has no effect
	switch err := setKeys(keys, block); {
	case err != nil:
		return c, err
	case c.timeout <= 0:
		return c, errors.New(`the key "timeout" must be above zero`)
	case keys.Lookup("password-file").Value.String() == "-":
		return c, errors.New(`the key "password-file" must name a file, since standard input is the agent's`)
	}
	return c, nil
}

// policy is the target block of a scaling policy.
type policy struct {
	job                    aurora.JobKey
	unhealthyFirst, dryRun bool
}

func parsePolicy(block map[string]string) (p policy, err error) {
	keys := pflag.NewFlagSet("policy", pflag.ContinueOnError)
	job := keys.String("job", "", "")
	keys.BoolVar(&p.unhealthyFirst, "unhealthy-first", false, "")
	// The agent acts on this key too, but only if it is spelled dry-run = "true".
	keys.BoolVar(&p.dryRun, "dry-run", false, "")
	if err := setKeys(keys, block); err != nil {
		return p, err
	}
	if *job == "" {
		return p, errors.New(`the key "job" is missing: give job = "role/environment/name"`)
	}
	p.job, err = kiruna.ParseJobKey(*job)
	return p, err
}

// setKeys sets the flag that each key of a block names, with "_" or "-" between its words. Its errors hold no values,
// which may be secrets.
func setKeys(keys *pflag.FlagSet, block map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(block)) {
		if strings.HasPrefix(key, "nomad_") || strings.HasPrefix(key, "_nomad_") {
			continue // added by the agent
		}
		switch flag := keys.Lookup(strings.ReplaceAll(key, "_", "-")); {
		case flag == nil:
			var known []string
			keys.VisitAll(func(f *pflag.Flag) { known = append(known, f.Name) })
			return fmt.Errorf("unknown key %q: the keys are %s", key, strings.Join(known, ", "))
		case flag.Changed:
			return fmt.Errorf("the key %q is given twice", flag.Name)
		case block[key] == "": // taking it as unset could let the environment choose another cluster
			return fmt.Errorf("the key %q is empty", key)
		case keys.Set(flag.Name, block[key]) != nil:
			return fmt.Errorf("the key %q is not a valid %s", key, flag.Value.Type())
		}
	}
	return nil
}

var flagInMessage = regexp.MustCompile(`(^| )--([a-z-]+)`)

// flagsToKeys rewrites a message of package connect, which names the command's flags, to name the keys.
func flagsToKeys(message string) string { return flagInMessage.ReplaceAllString(message, `$1"$2"`) }
