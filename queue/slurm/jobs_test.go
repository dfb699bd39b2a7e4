package slurm

import (
	"fmt"
	"strings"
	"testing"
)

func foundRow(job, state, comment, output string) string {
	return fmt.Sprintf("%-12s%-20s%-60.60s%s\n", job, state, comment, output)
}

func TestParseFound(t *testing.T) {
	const path = "/r/q/x.abcd2345.work/slurm/"
	output := foundRow("70", "RUNNING", "kaldiq:zzzz7777:1:", "/r/q/x.zzzz7777.work/slurm/1.%a.out") +
		foundRow("71", "COMPLETED", "kaldiq:abcd2345:1:", "/dev/null") +
		foundRow("71", "PENDING", "kaldiq:abcd2345:1:", "/dev/null") +
		foundRow("72", "FAILED", `{"idle": 90}`, path+"2.%a.out") +
		foundRow("73", "RUNNING", "two\n7 lines of text", path+"12.out")
	for token, want := range map[Token]string{
		testToken:           "71 true true, 72 false false, 73 true false",
		testToken.Launch(1): "71 true true",
		testToken.Launch(2): "72 false false",
		testToken.Launch(3): "",
	} {
		var got []string
		for _, job := range parseFound(output, "", token) {
			got = append(got, fmt.Sprint(job.ID, " ", job.Live, job.Pending))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s: got %q, want %q", token, got, want)
		}
	}
}

func FuzzParseFound(f *testing.F) {
	f.Add(foundRow("71", "PENDING", string(testToken), "/a\nb"))
	f.Fuzz(func(t *testing.T, output string) {
		for _, job := range parseFound(output, "", testToken) {
			if !isJobID(job.ID) || !strings.Contains(job.Marks, testToken.ID()) {
				t.Fatalf("would cancel %+v", job)
			}
		}
	})
}
