package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/hook"
)

// gate returns who decides at an auto-pause. A --gate is asked even under --yes.
func (a *app) gate(f deployFlags) func(context.Context, kiruna.Progress) (kiruna.Decision, error) {
	return func(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
		switch {
		case f.gate != "":
			return a.runGate(ctx, f.gate, p)
		case a.yes:
			return kiruna.Continue, nil
		case a.out.Interactive():
			return a.askGate(ctx, p)
		}
		return kiruna.Hold, errors.New("there is no terminal to ask at: give --yes or --gate")
	}
}

func (a *app) runGate(ctx context.Context, command string, p kiruna.Progress) (kiruna.Decision, error) {
	var instances []string
	for _, instance := range p.Instances {
		if instance.Batch == p.Batch {
			instances = append(instances, fmt.Sprint(instance.ID))
		}
	}
	a.out.Notef("Running the gate for batch %d of %d.", p.Batch, p.Batches)
	err := a.runHook(ctx, command,
		"KIRUNA_JOB="+kiruna.FormatJobKey(p.Key.Job),
		"KIRUNA_UPDATE="+p.Key.String(),
		"KIRUNA_BATCH="+fmt.Sprint(p.Batch),
		"KIRUNA_BATCHES="+fmt.Sprint(p.Batches),
		"KIRUNA_INSTANCES="+strings.Join(instances, " "),
		"KIRUNA_FAILED="+fmt.Sprint(p.Failed))
	if err != nil {
		return kiruna.Hold, fmt.Errorf("--gate: %w", err)
	}
	return kiruna.Continue, nil
}

func (a *app) askGate(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	for {
		answer, err := a.out.Ask(ctx, fmt.Sprintf("Continue with batch %d of %d? [y]es, [n]o and hold, [r]oll back:", p.Batch+1, p.Batches))
		if errors.Is(err, io.EOF) {
			return kiruna.Hold, nil
		} else if err != nil {
			return kiruna.Hold, err
		}
		switch strings.ToLower(answer) {
		case "y", "yes":
			return kiruna.Continue, nil
		case "n", "no", "hold":
			return kiruna.Hold, nil
		case "r", "roll back", "rollback":
			return kiruna.Rollback, nil
		}
	}
}

// runHook runs a user's command, with its output on standard error.
func (a *app) runHook(ctx context.Context, command string, env ...string) error {
	env = append(a.settings.Environ(), env...)
	return a.out.Yield(func(stderr *os.File) error { return hook.Run(ctx, command, env, stderr) })
}
