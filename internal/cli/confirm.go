package cli

import (
	"context"
	"errors"
	"io"
)

var errDeclined error = kindedError{kindDeclined, errors.New("not confirmed, so nothing was changed")}

// mustBeAbleToConfirm refuses what could not be confirmed, so that it can be called before any request.
func (a *app) mustBeAbleToConfirm(what string) error {
	if a.yes || a.out.Interactive() {
		return nil
	}
	return usagef("%s must be confirmed, and there is no terminal to ask at: give --yes", what)
}

// confirm returns nil if --yes was given, or the answer is exactly "y".
func (a *app) confirm(ctx context.Context, question string) error {
	if a.yes {
		return nil
	}
	answer, err := a.out.Ask(ctx, question+" [y/N]")
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return advise(err, "Nothing was changed.")
	case err == nil && answer == "y":
		return nil
	case answer != "" && (answer[0] == 'y' || answer[0] == 'Y'):
		return advise(errDeclined, "To confirm, type exactly y.")
	}
	return errDeclined
}
