package excerpt

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode"
	"unicode/utf8"
)

const (
	header = "# Running on n1\n# Started at Fri\n# first line\n# second line\n"
	footer = "# kaldiq error: exit status 1\n# Accounting: time=1 threads=1\n# Ended (code 1) at Fri\n# Finished at Fri with status 1\n"
	// command is the one in header.
	command = "first line\nsecond line"

	traceback = `Traceback (most recent call last):
  File "a.py", line 2, in <module>
    load()
KeyError: 'utt1'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "a.py", line 4, in <module>
    run()
RuntimeError: CUDA error: device-side assert triggered
For debugging consider passing CUDA_LAUNCH_BLOCKING=1`

	kaldiError = `WARNING (tool[5.5]:Open():io.h:5) Failed to open stream a.ark
ERROR (tool[5.5]:Reader():io.h:8) Error constructing TableReader

[ Stack-Trace: ]
tool(kaldi::MessageLogger::LogMessage() const+0x82c) [0x7f01]
tool(main+0x3b1) [0x4021]

kaldi::KaldiFatalError`

	abort = `terminate called after throwing an instance of 'c10::Error'
  what():  CUDA error: an illegal memory access was encountered
frame #0: c10::Error::Error() + 0x57
bash: line 1: 77 Aborted (core dumped) train`
)

func TestOf(t *testing.T) {
	noise := func(lines int) string { return strings.Repeat("INFO step\n", lines) }
	labelled := func(label string) string { return label + strings.ReplaceAll(traceback, "\n", "\n"+label) + "\n" }
	for name, test := range map[string]struct{ output, want string }{
		"nothing":                 {"", ""},
		"the last lines":          {noise(50) + "no such file\n\n", noise(9) + "no such file"},
		"its own comment":         {"# mine\n", "# mine"},
		"its own lines like ours": {footer + "# Finished at last\n", footer + "# Finished at last"},
		"a chained traceback":     {noise(50) + traceback + "\n", traceback},
		"each rank's traceback": {labelled("[rank0]: ") + labelled("[rank1]: "),
			strings.TrimSpace(strings.ReplaceAll(labelled("[rank0]: "), ": \n", ":\n"))},
		"Kaldi's stack":                {noise(50) + kaldiError + "\n", kaldiError},
		"Kaldi without a stack":        {noise(5) + "ERROR (tool) bad\nkaldi::KaldiFatalError\n", "ERROR (tool) bad\nkaldi::KaldiFatalError"},
		"an abort":                     {noise(50) + abort + "\n", noise(2) + abort},
		"an error that was caught":     {kaldiError + "\n" + noise(50) + "disk full\n", kaldiError + "\n[...]\n" + noise(2) + "disk full"},
		"the first error and the last": {"ERROR (a)\nERROR (b)\nERROR (c)\nERROR (d)\nERROR (e)\n", "ERROR (a)\n[...]\nERROR (d)\nERROR (e)"},
		"escape codes":                 {"\x1b[31mred\x1b[0m \x1b]0;title\aend\n", "red end"},
		"a progress bar":               {"10%\r50%\r90%\r\n", "90%"},
		"binary":                       {"\x00\x01\x02\xff\xfe\n\x00\x00\x00\x00\n\x00\x01\x02\x03\xff\x00\x00\x00\x00\x00\x00ERROR (tool) out of room\n", "[binary data] ERROR (tool) out of room"},
	} {
		got := Of(header+test.output+footer, command)
		if got.Text != test.want {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got.Text, test.want)
		}
	}
}

func TestWhatFollowsTheEndingIsOutputToo(t *testing.T) {
	if got := Of(header+"saving\n"+footer+"slurmstepd: error: Exceeded job memory limit\n", command).Text; got != "saving\nslurmstepd: error: Exceeded job memory limit" {
		t.Errorf("got\n%s", got)
	}
}

func TestALongTracebackKeepsBothEnds(t *testing.T) {
	stack := func(frames int) string {
		return tracebackTitle + "\n" + strings.Repeat("  File \"a.py\"\n    f()\n", frames) + "RecursionError: too deep"
	}
	if got := Of(stack(150), "").Text; got != stack(150) {
		t.Errorf("150 frames were cut:\n%s", got)
	}
	got := Of(stack(5000), "").Text
	if !strings.HasPrefix(got, tracebackTitle) || !strings.HasSuffix(got, "too deep") || strings.Count(got, "\n") != maxLines {
		t.Errorf("got\n%s", got)
	}
}

func TestReadTakesOnlyTheEndOfAHugeLog(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "huge.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.WriteAt([]byte("\n"+traceback), 1<<30); err != nil { // sparse
		t.Fatal(err)
	}
	if got, err := Read(file.Name(), ""); err != nil || got != (Excerpt{traceback, got.Brief, true}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestReadDoesNotWaitOnANamedPipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe.log")
	if err := syscall.Mkfifo(path, 0o666); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(path, ""); err == nil {
		t.Error("no error")
	}
}

func FuzzExcerptIsSafeToPrint(f *testing.F) {
	for _, log := range []string{header + traceback + footer, kaldiError, abort, tracebackTitle, "\x1b[", "\xc2\x9b2J", strings.Repeat("é", 3000)} {
		f.Add(log)
	}
	f.Fuzz(func(t *testing.T, log string) {
		got := Of(log, command).Text
		isControl := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }
		if !utf8.ValidString(got) || strings.ContainsFunc(got, isControl) || len(got) > 2*maxBytes {
			t.Errorf("got %q", got)
		}
	})
}
