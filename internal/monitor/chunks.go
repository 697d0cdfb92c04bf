package monitor

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// maxInFlight bounds the requests that one fetch has in flight.
const maxInFlight = 16

// chunkReader reads some keys in one request. A key that it leaves out has the zero value.
type chunkReader[K comparable, V any] func(context.Context, []K) (map[K]V, error)

// inChunks makes a fetch that reads up to size keys in a request. If a key may have caused an error, it splits the
// keys until that one is alone, so that the others get their answers.
func inChunks[K comparable, V any](size int, read chunkReader[K, V]) poll.Fetch[K, V] {
	return func(ctx context.Context, keys []K, answer poll.Answer[K, V]) {
		f := &chunkFetch[K, V]{read: read, answer: answer, many: len(keys) > fewKeys}
		var g errgroup.Group
		g.SetLimit(maxInFlight)
		for chunk := range slices.Chunk(keys, size) {
			g.Go(func() error { f.ask(ctx, chunk); return nil })
		}
		_ = g.Wait() // errors go to answer
	}
}

const (
	// fewKeys is the most keys that a fetch asks about one by one even if every request fails.
	fewKeys = 8
	// maxSingleFailures is how many keys must fail alone, with no request succeeding, to show that no key is the cause.
	maxSingleFailures = 3
)

// chunkFetch is one run of a fetch that inChunks made.
type chunkFetch[K comparable, V any] struct {
	read   chunkReader[K, V]
	answer poll.Answer[K, V]
	many   bool // more than fewKeys

	mu             sync.Mutex
	succeeded      bool
	singleFailures []error
}

func (f *chunkFetch[K, V]) ask(ctx context.Context, keys []K) {
	var values map[K]V
	_, err := f.failingAll()
	if err == nil {
		values, err = f.read(ctx, keys)
		f.record(len(keys), err)
		if len(keys) > 1 && keyMayCause(err) {
			cut := len(keys) / 2
			if allMayFail, _ := f.failingAll(); allMayFail {
				cut = 1 // the quickest way to learn whether the scheduler answers anything
			}
			f.ask(ctx, keys[:cut])
			f.ask(ctx, keys[cut:])
			return
		}
	}
	for _, key := range keys {
		f.answer(key, values[key], err)
	}
}

func (f *chunkFetch[K, V]) record(keys int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		f.succeeded = true
	} else if keys == 1 {
		f.singleFailures = append(f.singleFailures, err)
	}
}

// failingAll reports whether the scheduler may be failing every request, and returns its error once that is shown.
func (f *chunkFetch[K, V]) failingAll() (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	allMayFail := f.many && !f.succeeded
	if allMayFail && len(f.singleFailures) >= maxSingleFailures {
		return true, f.singleFailures[0]
	}
	return allMayFail, nil
}

// keyError is an error that one of a request's keys may have caused: a refusal, or a malformed item in the reply.
type keyError struct{ error }

func (e keyError) Unwrap() error { return e.error }

func keyMayCause(err error) bool {
	return errors.As(err, &keyError{}) || rpc.FailureOf(err).TooLarge
}
