// Package keylock has a lock for each key, which a caller can stop waiting for.
package keylock

import (
	"context"
	"sync"
)

// Map holds one lock for each key, and no memory for keys that are not locked. The zero value is ready to use.
type Map[K comparable] struct {
	mu   sync.Mutex
	held map[K]chan struct{} // closed by Unlock
}

// Lock waits until it has the key's lock, or returns the context's error.
func (m *Map[K]) Lock(ctx context.Context, key K) error {
	for {
		released := m.tryLock(key)
		if released == nil {
			return nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tryLock takes the lock and returns nil, or returns a channel that is closed when its holder releases it.
func (m *Map[K]) tryLock(key K) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if released, held := m.held[key]; held {
		return released
	}
	if m.held == nil {
		m.held = make(map[K]chan struct{})
	}
	m.held[key] = make(chan struct{})
	return nil
}

// Unlock releases a lock that the caller holds.
func (m *Map[K]) Unlock(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.held[key])
	delete(m.held, key)
}
