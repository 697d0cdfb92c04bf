//go:build unix

package hook_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/hook"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestEndings(t *testing.T) {
	out := rig.Must(os.Create(filepath.Join(t.TempDir(), "out")))
	defer out.Close()
	type ending struct{ Failed, SaidNo, Killed, Unknown bool }
	for line, want := range map[string]ending{
		"true":                        {},
		"exit 1":                      {Failed: true, SaidNo: true},
		"./no-such-script":            {Failed: true},
		"exit 255":                    {Failed: true}, // as ssh does when it cannot connect
		"kill -9 $$":                  {Failed: true, Killed: true, Unknown: true},
		"sh -c 'kill -9 $$'; exit $?": {Failed: true, Killed: true, Unknown: true},
		"sh -c 'kill $$'; exit $?":    {Failed: true, Killed: true, Unknown: true},
	} {
		err := hook.Run(t.Context(), line, nil, out)
		got := ending{err != nil, hook.SaidNo(err), errors.Is(err, hook.ErrKilled), errors.Is(err, kiruna.ErrOutcomeUnknown)}
		rig.T{TB: t}.Equal(line, got, want)
	}
}
