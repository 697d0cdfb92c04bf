package pystachio

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// FieldError is a problem with a part of an object.
type FieldError struct {
	// Field is a path, such as "task.processes[0].cmdline".
	Field string
	Err   error
}

func (e *FieldError) Error() string { return e.Err.Error() }
func (e *FieldError) Unwrap() error { return e.Err }

// inField puts a step before the path of err.
func inField(step string, err error) error {
	if e, ok := errors.AsType[*FieldError](err); ok {
		e.Field = strings.Trim(strings.Replace(step+"."+e.Field, ".[", "[", 1), ".")
		return err
	} else if err == nil {
		return nil
	}
	return &FieldError{step, err}
}

// step returns the part of a path that leads to the item at i.
func (o *Object) step(i int) string {
	switch o.class.kind {
	case kindStruct:
		return o.class.names[i]
	case kindList:
		return fmt.Sprintf("[%d]", i)
	default:
		return ""
	}
}

// Where returns the line that gave the part at path, or the nearest thing around it.
func (o *Object) Where(path string) python.Position {
	first, rest := cutPath("." + strings.TrimPrefix(path, "."))
	if strings.HasPrefix(path, "[") {
		first, rest = cutPath(path)
	}
	if item := o.child(first, 0); item != nil {
		return cmp.Or(item.Where(rest), o.at)
	}
	return o.at
}

// noFieldError looks for a likely name only when it is shown, since a choice tries each type and drops the errors.
type noFieldError struct {
	class *class
	name  string
}

func (e noFieldError) Error() string {
	message := fmt.Sprintf("%s has no field %.64q", e.class.name, e.name)
	if meant, misspelt := text.Nearest(e.class.names, e.name); misspelt {
		message += fmt.Sprintf("; did you mean %.64q?", meant)
	}
	return message
}
