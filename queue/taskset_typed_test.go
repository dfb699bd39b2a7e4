package queue

import "testing"

func TestParseTasks(t *testing.T) {
	for typed, want := range map[string]string{"3": "3", "7, 1-4": "1-4,7", "2-9,3-4,10,10": "2-10", "1-2147483647": "1-2147483647"} {
		if set, err := ParseTasks(typed); err != nil || set.String() != want {
			t.Errorf("%s: got %v, %v; want %s", typed, set, err, want)
		}
	}
	for _, typed := range []string{"", "0", "4-1", "1,", "1:4", "-1", "1-2-3", "99999999999"} {
		if set, err := ParseTasks(typed); err == nil {
			t.Errorf("%q: got %v", typed, set)
		}
	}
}
