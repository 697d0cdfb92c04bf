package python

import (
	"fmt"
	"math"

	"go.starlark.net/starlark"
)

// The limits of one evaluation. They count work, not time, so that a file is read or refused alike on every machine.
const (
	maxSteps     = 10_000_000 // Starlark counts 10 for a call or a round of a loop
	maxData      = 256 << 20
	maxCallDepth = 1000
	// maxNesting bounds brackets and values inside one another, and so the depth of our own recursion.
	maxNesting = 100
	// maxTreeDepth bounds chains such as a + b + c, which nest without brackets.
	maxTreeDepth = 5000
	maxIntBits   = 1024

	stepsPerCheck = 500
)

// What things count for against maxData: about the bytes that they take.
const (
	// ItemCost is for one item of a list, or one step of a search.
	ItemCost   = 32
	entryCost  = 4 * ItemCost
	dictCost   = 16 * ItemCost
	slotCost   = 2 * ItemCost // for each variable or expression of a function or a loop, each time that it runs
	sourceCost = 64           // for each byte that is compiled
)

// Spend counts n bytes that are about to be made or read. Nothing is given back when a value is dropped, so one limit
// bounds both memory and the time spent outside the interpreter. Once it has failed, it always fails.
func (m *Machine) Spend(n int) error {
	const bytesPerCheck = 1 << 20
	switch {
	case m.stopped != nil:
	case n > maxData-m.spent:
		m.stop(fmt.Errorf("the file makes or reads more than the limit of %d MiB of values", maxData>>20))
	default:
		if m.spent%bytesPerCheck+n >= bytesPerCheck && m.ctx.Err() != nil {
			m.stop(m.ctx.Err())
		}
		m.spent += n
	}
	return m.stopped
}

// Stopped returns the reason, if a limit has been passed or the context has ended.
func (m *Machine) Stopped() error { return m.stopped }

// spendEach counts size bytes count times over.
func (m *Machine) spendEach(count, size int) error {
	if size > 0 && count > math.MaxInt/size {
		return m.Spend(math.MaxInt)
	}
	return m.Spend(max(count, 0) * size)
}

func (m *Machine) checkLimits(thread *starlark.Thread) {
	switch {
	case m.ctx.Err() != nil:
		m.stop(m.ctx.Err())
	case thread.Steps >= maxSteps:
		m.stop(fmt.Errorf("the file runs for more than the limit of %d steps", maxSteps))
	case thread.CallStackDepth() > maxCallDepth:
		m.stop(fmt.Errorf("calls are nested deeper than the limit of %d", maxCallDepth))
	}
	thread.SetMaxExecutionSteps(thread.Steps + stepsPerCheck)
}

func (m *Machine) stop(reason error) {
	if m.stopped == nil {
		m.stopped = reason
		m.thread.Cancel(reason.Error())
	}
}

// Descend counts one step into a value at this depth, which may hold itself.
func (m *Machine) Descend(depth int) error {
	if depth > maxNesting {
		return fmt.Errorf("values are nested deeper than the limit of %d", maxNesting)
	}
	return m.Spend(ItemCost)
}

// sizeOf returns what a copy of v costs, not counting what its items hold.
func sizeOf(v starlark.Value) int {
	switch v := v.(type) {
	case starlark.String:
		return len(v)
	case *starlark.Dict:
		return dictCost + v.Len()*entryCost
	default:
		return max(starlark.Len(v), 0) * ItemCost
	}
}
