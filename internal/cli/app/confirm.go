package app

import (
	"context"
	"errors"
	"io"

	"github.com/kiruna-sdk/kiruna/internal/fault"
)

var errDeclined = fault.WithKind(kindDeclined, errors.New("not confirmed, so nothing was changed"))

// MustBeAbleToConfirm refuses what could not be confirmed, so that it can be called before any request.
func (a *App) MustBeAbleToConfirm(what string) error {
	if a.Yes || a.Out.Interactive() {
		return nil
	}
	return Usagef("%s must be confirmed, and there is no terminal to ask at: give --yes", what)
}

// Confirm returns nil if --yes was given, or the answer is exactly "y".
func (a *App) Confirm(ctx context.Context, question string) error {
	if a.Yes {
		return nil
	}
	answer, err := a.Out.Ask(ctx, question+" [y/N]")
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return Advise(err, "Nothing was changed.")
	case err == nil && answer == "y":
		return nil
	case answer != "" && (answer[0] == 'y' || answer[0] == 'Y'):
		return Advise(errDeclined, "To confirm, type exactly y.")
	}
	return errDeclined
}
