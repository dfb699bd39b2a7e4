package client

import (
	"context"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/journal"
)

func TestSharedLog(t *testing.T) {
	ours := &journal.Call{Log: "acc.1.JOB.log", Var: "JOB", Tasks: queue.Range(3, 12)}
	for _, test := range []struct {
		theirs journal.Call
		want   queue.Task
	}{
		{journal.Call{Log: "acc.1.JOB.log", Var: "JOB", Tasks: queue.Range(1, 2)}, 0},
		{journal.Call{Log: "acc.1.JOB.log", Var: "JOB", Tasks: queue.Range(5, 99)}, 5},
		{journal.Call{Log: "acc.2.JOB.log", Var: "JOB", Tasks: queue.Range(1, 9)}, 0},
		{journal.Call{Log: "acc.1.7.log", Tasks: queue.Range(1, 1)}, 7},
		{journal.Call{Log: "acc.N.4.log", Var: "N", Tasks: queue.Range(1, 3)}, 4},
		{journal.Call{Log: "acc.1.1N.log", Var: "N", Tasks: queue.Range(2, 3)}, 12},
	} {
		if got, shared := sharedLog(ours, &test.theirs); got != test.want || shared != (test.want > 0) {
			t.Errorf("%+v: got task %d, %v; want %d", test.theirs, got, shared, test.want)
		}
	}
}

// Where locks do not reach across hosts, only the pulse tells.
func TestClientOnAnotherHost(t *testing.T) {
	for name, beats := range map[string]bool{"alive": true, "dead": false} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			file, err := os.Create(dir + pulseFile)
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			if err := os.Chtimes(file.Name(), time.Now(), time.Now()); err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if beats {
				go (&pulse{file}).beat(ctx, cancel)
			}
			if got := clientLives(ctx, dir, &journal.Call{Host: "elsewhere"}); got != beats {
				t.Errorf("%s: taken for alive: %v", name, got)
			}
		})
	}
}
