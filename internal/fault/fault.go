// Package fault gives an error a kind, or other words.
package fault

// Kinded is an error that tells kiruna.Classify its kind. K is kiruna.Kind, which this package cannot import.
type Kinded[K ~string] struct {
	Err    error
	Kind   K
	Repeat bool
}

// WithKind gives an error a kind. The call that met it is not to be repeated.
func WithKind[K ~string](kind K, err error) error { return Kinded[K]{Err: err, Kind: kind} }

func (e Kinded[K]) Error() string { return e.Err.Error() }

func (e Kinded[K]) Unwrap() error { return e.Err }

// Classify is for kiruna.Classify.
func (e Kinded[K]) Classify() (kind K, repeat bool) { return e.Kind, e.Repeat }

// Restate returns an error that matches the causes, but says only the text.
func Restate(text string, causes ...error) error { return &restated{text, causes} }

type restated struct {
	text   string
	causes []error
}

func (e *restated) Error() string { return e.text }

func (e *restated) Unwrap() []error { return e.causes }
