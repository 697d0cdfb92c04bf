package job

import "testing"

func TestLogLinesStayTextOnATerminal(t *testing.T) {
	const data = "\x1b[31m€\tat x\r\nover\rwrite\xff\u202e\n\nend"
	if got, want := string(formatLines([]byte(data), "", true)), `\x1b[31m€`+"\tat x\n"+`over\rwrite\xff\u202e`+"\n\nend\n"; got != want {
		t.Errorf("a terminal gets %q, want %q", got, want)
	}
	if got, want := string(formatLines([]byte("a\xff\r\nb"), "[3] ", false)), "[3] a\xff\r\n[3] b\n"; got != want {
		t.Errorf("a pipe gets %q, want %q", got, want)
	}
}
