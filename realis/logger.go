package realis

import (
	"log"
	"log/slog"
	"os"
	"strings"
)

// Logger receives messages about connections and retries. The standard logger fits, and so does logrus.
type Logger interface {
	Println(v ...any)
	Printf(format string, v ...any)
	Print(v ...any)
}

// NoopLogger discards everything.
type NoopLogger struct{}

// Printf does nothing.
func (NoopLogger) Printf(string, ...any) {}

// Print does nothing.
func (NoopLogger) Print(...any) {}

// Println does nothing.
func (NoopLogger) Println(...any) {}

const (
	debugPrefix = "[DEBUG] "
	tracePrefix = "[TRACE] "
)

// LevelLogger adds debug and trace messages to a Logger. Each kind has a switch of its own, which starts off.
type LevelLogger struct {
	Logger
	debug, trace bool
}

// EnableDebug switches debug messages on or off.
func (l *LevelLogger) EnableDebug(enable bool) { l.debug = enable }

// EnableTrace switches trace messages on or off.
func (l *LevelLogger) EnableTrace(enable bool) { l.trace = enable }

// DebugPrintf is Printf for a debug message.
func (l LevelLogger) DebugPrintf(format string, v ...any) {
	l.when(l.debug).Printf(debugPrefix+format, v...)
}

// DebugPrint is Print for a debug message.
func (l LevelLogger) DebugPrint(v ...any) { l.when(l.debug).Print(prepend(debugPrefix, v)...) }

// DebugPrintln is Println for a debug message.
func (l LevelLogger) DebugPrintln(v ...any) {
	l.when(l.debug).Println(prepend(strings.TrimSpace(debugPrefix), v)...)
}

// TracePrintf is Printf for a trace message.
func (l LevelLogger) TracePrintf(format string, v ...any) {
	l.when(l.trace).Printf(tracePrefix+format, v...)
}

// TracePrint is Print for a trace message.
func (l LevelLogger) TracePrint(v ...any) { l.when(l.trace).Print(prepend(tracePrefix, v)...) }

// TracePrintln is Println for a trace message.
func (l LevelLogger) TracePrintln(v ...any) {
	l.when(l.trace).Println(prepend(strings.TrimSpace(tracePrefix), v)...)
}

func (l LevelLogger) when(enabled bool) Logger {
	if !enabled || l.Logger == nil {
		return NoopLogger{}
	}
	return l.Logger
}

func prepend(prefix string, v []any) []any { return append([]any{prefix}, v...) }

// levelTrace is the level of what [Trace] adds to [Debug].
const levelTrace = slog.LevelDebug - 4

// newLog returns a log that passes each record to logger as one line, and never two at once. If logger is nil it
// writes to standard output, but only if level asks for debugging.
func newLog(logger Logger, level slog.Level) *slog.Logger {
	if logger == nil && level > slog.LevelDebug {
		return slog.New(slog.DiscardHandler)
	}
	if logger == nil {
		logger = log.New(os.Stdout, "realis: ", log.LstdFlags)
	}
	return slog.New(slog.NewTextHandler(lineWriter{logger}, &slog.HandlerOptions{
		Level: level,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			switch {
			case a.Key == slog.TimeKey: // the logger adds its own
				return slog.Attr{}
			case a.Key == slog.LevelKey && a.Value.Any() == levelTrace:
				return slog.String(a.Key, "TRACE")
			}
			return a
		},
	}))
}

type lineWriter struct{ Logger }

func (w lineWriter) Write(line []byte) (int, error) {
	w.Println(strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}
