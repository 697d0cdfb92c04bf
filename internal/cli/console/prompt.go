package console

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// reply is one read from the terminal.
type reply struct {
	line string
	err  error
}

// Interactive reports whether there is a terminal to take answers from.
func (c *Console) Interactive() bool { return isTerminal(c.in) }

// Ask puts a question on standard error, and returns the line typed in reply without the space around it. The error
// is io.EOF if the input ends first, or the context's cause. Ask one question at a time.
func (c *Console) Ask(ctx context.Context, question string) (answer string, err error) {
	// A read cannot be called off. That of a withdrawn question serves this one, unless it has had its late answer.
	if c.reading == nil || len(c.reading) > 0 {
		reading := make(chan reply, 1)
		c.reading = reading
		go func() {
			line, err := bufio.NewReader(c.in).ReadString('\n') // a terminal gives no more than a line to a read
			reading <- reply{line, err}
		}()
	}
	err = c.Yield(func(stderr *os.File) (err error) {
		fmt.Fprint(stderr, text.Escape(question), " ")
		select {
		case r := <-c.reading:
			c.reading, answer, err = nil, r.line, r.err
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			fmt.Fprintln(stderr)
		}
		return err
	})
	return strings.TrimSpace(answer), err
}
