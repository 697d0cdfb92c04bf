package console

import (
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// bar is the progress bar that stays below the lines printed on a terminal.
type bar struct {
	state  atomic.Pointer[barState] // nil when there is nothing to show
	yields int                      // how many prompts and hooks have the terminal

	container *mpb.Progress // nil while hidden
	drawn     *mpb.Bar
}

type barState struct {
	label       string
	done, total int
}

// Progress shows a bar, or moves it, if standard output is a terminal that takes text.
func (c *Console) Progress(label string, done, total int) {
	if !c.animated || c.JSON {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bar.state.Store(&barState{text.Escape(label), done, total})
	c.bar.show(c.out)
}

// EndProgress removes the bar, if there is one.
func (c *Console) EndProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bar.hide()
	c.bar.state.Store(nil)
}

// Yield hides the bar while use runs, and hands it standard error to write on freely.
func (c *Console) Yield(use func(stderr *os.File) error) error {
	c.mu.Lock()
	c.bar.yields++
	c.bar.hide()
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.bar.yields--
		c.bar.show(c.out)
	}()
	return use(c.err)
}

func (b *bar) show(terminal *os.File) {
	if b.container != nil || b.yields > 0 || b.state.Load() == nil {
		return
	}
	style := mpb.BarStyle().Build()
	fill := mpb.BarFillerFunc(func(w io.Writer, stats decor.Statistics) error {
		state := b.state.Load()
		stats.Current, stats.Total = int64(state.done), int64(max(state.total, 1))
		return style.Fill(w, stats)
	})
	label := decor.Any(func(decor.Statistics) string { return b.state.Load().label })
	b.container = mpb.New(mpb.WithOutput(terminal), mpb.WithRefreshRate(100*time.Millisecond))
	b.drawn, _ = b.container.Add(0, fill, mpb.BarWidth(32), mpb.AppendDecorators(label)) // fails only after Wait
}

func (b *bar) hide() {
	if b.container == nil {
		return
	}
	b.drawn.Abort(true)
	b.container.Wait()
	b.container = nil
}

// above returns where to write lines meant for a stream on the bar's terminal.
func (b *bar) above(stream *os.File) io.Writer {
	if b.container != nil {
		return b.container
	}
	return stream
}
