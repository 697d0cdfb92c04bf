package console

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/kiruna-sdk/kiruna/internal/cli/input"
)

// Interactive reports whether there is a terminal to take answers from.
func (c *Console) Interactive() bool { return isTerminal(c.in) }

// Ask puts a question on standard error, and returns the line typed in reply without the space around it. The error
// is io.EOF if the input ends first, or the context's cause.
func (c *Console) Ask(ctx context.Context, question string) (answer string, err error) {
	err = c.Yield(func(stderr *os.File) error {
		fmt.Fprint(stderr, Escape(question), " ")
		// A terminal gives one line to each read, so the buffer takes nothing from the next answer.
		answer, err = input.Await(ctx, func() (string, error) { return bufio.NewReader(c.in).ReadString('\n') })
		if err != nil {
			fmt.Fprintln(stderr)
		}
		return err
	})
	return strings.TrimSpace(answer), err
}
