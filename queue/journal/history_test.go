package journal_test

import (
	"testing"

	"kaldiq/queue"
)

// A task may start, and even end, before sbatch has answered.
func TestALateAnswerFromSbatchTakesNoTaskBack(t *testing.T) {
	reader := open(t, fileOf(t, header+`{"launch":{"launch":1,"tasks":"1-3","jobs":3,"pack":1}}
{"running":{"tasks":"1-2"}}
{"attempt":{"task":1,"launch":1,"state":"completed"}}
{"queued":{"launch":1,"tasks":"1-3","job":"7"}}
`))
	wantStates(t, reader, map[queue.State]queue.TaskSet{queue.Completed: set("1"), queue.Running: set("2"), queue.Pending: set("3")}, false)
}
