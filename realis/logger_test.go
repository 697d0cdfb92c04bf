package realis

import "testing"

func TestLevelLogger(t *testing.T) {
	var out recorder
	l := LevelLogger{Logger: &out}
	printAll := func() string {
		out.Reset()
		l.DebugPrintf("%d,", 1)
		l.DebugPrint(2, ",")
		l.DebugPrintln(3)
		l.TracePrintf("%d,", 4)
		l.TracePrint(5, ",")
		l.TracePrintln(6)
		return out.String()
	}
	wantEqual(t, printAll(), "")
	l.EnableDebug(true)
	wantEqual(t, printAll(), "[DEBUG] 1,[DEBUG] 2,[DEBUG] 3\n")
	l.EnableDebug(false)
	l.EnableTrace(true)
	wantEqual(t, printAll(), "[TRACE] 4,[TRACE] 5,[TRACE] 6\n")
}
