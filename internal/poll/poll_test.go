package poll

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const latency = 5 * time.Millisecond

var errDown = errors.New("down")

// store is a feed of one number, whatever the key. It reads the number when a fetch starts, and answers a little later.
// It never answers the key "hung".
type store struct {
	*Feed[string, int64]
	hub   *Hub
	value atomic.Int64
	down  atomic.Bool

	mu      sync.Mutex
	fetches [][]string
}

func newStore(t *testing.T) *store {
	s := &store{hub: NewHub(t.Context())}
	t.Cleanup(s.hub.Close)
	s.Feed = NewFeed(s.hub, func(ctx context.Context, keys []string, answer Answer[string, int64]) {
		s.mu.Lock()
		s.fetches = append(s.fetches, keys)
		s.mu.Unlock()
		value := s.value.Load()
		var err error
		if s.down.Load() {
			err = errDown
		}
		time.Sleep(latency)
		for _, key := range keys {
			if key != "hung" {
				answer(key, value, err)
			}
		}
		<-ctx.Done()
	})
	return s
}

// taken returns the number of keys in each fetch since the last call.
func (s *store) taken() []int {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	var sizes []int
	for _, keys := range s.fetches {
		sizes = append(sizes, len(keys))
	}
	s.fetches = nil
	return sizes
}

func (s *store) source(key string) Source[int64] {
	return Source[int64]{
		Read:      func(ctx context.Context, r *Round) (int64, error) { return s.Get(ctx, r, key) },
		ChangedBy: func(w Write) bool { return slices.Contains(w.Hosts, key) },
	}
}

// watch follows a key in the background, and counts its rounds.
func (s *store) watch(ctx context.Context, key string, interval time.Duration) *atomic.Int64 {
	var rounds atomic.Int64
	go func() {
		for _, err := range Rounds(ctx, s.hub, interval, s.source(key)) {
			if err == nil {
				rounds.Add(1)
			}
		}
	}()
	return &rounds
}

func (s *store) first(ctx context.Context, key string) int64 {
	for value, err := range Rounds(ctx, s.hub, time.Hour, s.source(key)) {
		if err == nil {
			return value
		}
	}
	return -1
}

func TestLoneReaderNeverSleeps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := newStore(t), time.Now()
		for range 3 {
			s.first(t.Context(), "a")
		}
		if took := time.Since(start); took != 3*latency {
			t.Errorf("three reads took %v, want %v", took, 3*latency)
		}
	})
}

func TestReadersFallIntoStepAtTheShortestInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		s.watch(t.Context(), "a", time.Hour)
		time.Sleep(333 * time.Millisecond)
		s.watch(t.Context(), "a", time.Minute)
		time.Sleep(333 * time.Millisecond)
		fast, stop := context.WithCancel(t.Context())
		s.watch(fast, "b", time.Second)
		time.Sleep(3500 * time.Millisecond)
		if got, want := s.taken(), []int{1, 1, 1, 2, 2, 2}; !slices.Equal(got, want) {
			t.Errorf("keys in each fetch = %v, want %v", got, want)
		}
		stop()
		time.Sleep(time.Minute)
		if got, want := s.taken(), []int{1}; !slices.Equal(got, want) {
			t.Errorf("after the fast reader left, keys in each fetch = %v, want %v", got, want)
		}
	})
}

func TestBurstSharesItsFirstFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		var wg sync.WaitGroup
		for i := range 1000 {
			wg.Go(func() { s.first(t.Context(), string(rune('a'+i))) })
		}
		wg.Wait()
		if got := s.taken(); len(got) > 2 {
			t.Errorf("keys in each fetch = %v, want 2 fetches at most", got)
		}
	})
}

func TestReadersWhoSharedOneReadShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := newStore(t), newStore(t)
		due := time.Now().Add(time.Second)
		var wg sync.WaitGroup
		for i, key := range []string{"a", "b", "c"} {
			wg.Go(func() {
				round := Round{due: due}
				_, errFirst := first.Get(t.Context(), &round, key)
				time.Sleep(time.Duration(i) * time.Millisecond) // they never arrive in quite the same instant
				if _, err := second.Get(t.Context(), &round, key); err != nil || errFirst != nil {
					t.Error(errFirst, err)
				}
			})
		}
		wg.Wait()
		if got, want := second.taken(), []int{3}; !slices.Equal(got, want) {
			t.Errorf("keys in each second fetch = %v, want %v", got, want)
		}
	})
}

func TestIdleHubFetchesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		ctx, stop := context.WithCancel(t.Context())
		s.watch(ctx, "a", time.Second)
		s.watch(ctx, "hung", time.Second)
		time.Sleep(1500 * time.Millisecond)
		stop()
		s.taken()
		start := time.Now()
		s.hub.running.Wait()
		if took := time.Since(start); took > latency {
			t.Errorf("goroutines outlived their readers by %v", took)
		}
		time.Sleep(time.Minute)
		if got := s.taken(); got != nil {
			t.Errorf("fetched %v with no readers", got)
		}
	})
}

func TestHungKeyAndSlowConsumerHoldNobodyUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		s.watch(t.Context(), "hung", time.Second)
		go func() {
			for _, err := range Rounds(t.Context(), s.hub, time.Millisecond, s.source("a")) {
				if err == nil {
					<-t.Context().Done()
				}
			}
		}()
		synctest.Wait()
		rounds := s.watch(t.Context(), "a", time.Second)
		time.Sleep(10 * time.Second)
		if got := rounds.Load(); got != 10 {
			t.Errorf("%d rounds in 10 s, want 10", got)
		}
	})
}

func TestFailedRoundIsRetriedSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		s.down.Store(true)
		back := time.Now().Add(10 * time.Second)
		time.AfterFunc(time.Until(back), func() { s.down.Store(false) })
		for _, err := range Rounds(t.Context(), s.hub, time.Hour, s.source("a")) {
			if !errors.Is(err, errDown) {
				break
			}
		}
		if late := time.Since(back); late < 0 || late > time.Second {
			t.Errorf("answered %v after the outage", late)
		}
	})
}

func TestNewcomerTakesNoEarlierAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		s.watch(t.Context(), "a", time.Second)
		synctest.Wait()
		s.value.Store(1)
		if got := s.first(t.Context(), "a"); got != 1 {
			t.Errorf("got %d, from before the reader began", got)
		}
	})
}

func TestOnlyARelevantWriteMakesAnAnswerStale(t *testing.T) {
	for written, want := range map[string]int64{"a": 1, "b": 0} {
		synctest.Test(t, func(t *testing.T) {
			s := newStore(t)
			time.AfterFunc(latency/2, func() {
				s.value.Store(1)
				s.hub.Wrote(t.Context(), Write{Hosts: []string{written}})
			})
			if got := s.first(t.Context(), "a"); got != want {
				t.Errorf("after a write to %s, got %d, want %d", written, got, want)
			}
		})
	}
}

func TestConstantWritesStarveNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		ctx, stop := context.WithTimeout(t.Context(), 10*time.Second)
		defer stop()
		var acknowledged atomic.Int64
		var writer sync.WaitGroup
		writer.Go(func() {
			for ctx.Err() == nil {
				n, start := s.value.Add(1), time.Now()
				s.hub.Wrote(t.Context(), Write{Hosts: []string{"a"}})
				if held := time.Since(start); held > latency {
					t.Errorf("a write was held for %v", held)
				}
				time.Sleep(time.Microsecond)
				acknowledged.Store(n)
				time.Sleep(700 * time.Microsecond)
			}
		})
		rounds := 0
		for value, err := range Rounds(ctx, s.hub, time.Second, s.source("a")) {
			rounds++
			if last := acknowledged.Load(); err != nil || value < last {
				t.Errorf("took %d, %v after write %d had returned", value, err, last)
			}
		}
		writer.Wait()
		if rounds != 10 {
			t.Errorf("%d rounds in 10 s, want 10", rounds)
		}
	})
}

func TestHungRoundHoldsAWriteForASecondAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := newStore(t), time.Now()
		defer s.hub.hold(func(Write) bool { return true })()
		s.hub.Wrote(t.Context(), Write{All: true})
		if held := time.Since(start); held != maxHold {
			t.Errorf("held for %v, want %v", held, maxHold)
		}
		ctx, cancel := context.WithTimeout(t.Context(), maxHold/10)
		defer cancel()
		s.hub.Wrote(ctx, Write{All: true})
		if held := time.Since(start) - maxHold; held != maxHold/10 {
			t.Errorf("held for %v, past the write's deadline", held)
		}
	})
}
