package queue

// Pick says which tasks to run, going by what earlier calls left in their logs.
type Pick string

// The values of --pick. A task whose log has no ending always runs.
const (
	PickAll        Pick = "all"
	PickFailed     Pick = "failed"
	PickIncomplete Pick = "incomplete"
)

// Reruns reports whether a task runs again although its log ends with this status.
func (p Pick) Reruns(status int) bool {
	return p == PickAll || p == PickFailed && status != 0
}
