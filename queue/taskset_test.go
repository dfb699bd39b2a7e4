package queue

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// randomTaskSet returns a set, and a sorted list of the same tasks as its model.
func randomTaskSet(r *rand.Rand) (set TaskSet, model []Task) {
	for range r.IntN(40) {
		task := Task(1 + r.IntN(30))
		set.Add(task)
		model = append(model, task)
	}
	slices.Sort(model)
	return set, slices.Compact(model)
}

func TestTaskSetAgreesWithAList(t *testing.T) {
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 0))
		set, model := randomTaskSet(r)
		check := func(what string, got TaskSet, want []Task) {
			if !slices.Equal(slices.Collect(got.All()), want) || got.Len() != len(want) {
				t.Fatalf("seed %d: %s is %s, want %v", seed, what, got, want)
			}
			for i := 1; i < len(got); i++ {
				if got[i].First <= got[i-1].Last+1 {
					t.Fatalf("seed %d: %s has spans that touch: %s", seed, what, got)
				}
			}
		}
		check("the set", set, model)
		for task := range Task(32) {
			if set.Has(task) != slices.Contains(model, task) {
				t.Fatalf("seed %d: %s is wrong about %d", seed, set, task)
			}
		}

		other, others := randomTaskSet(r)
		both := slices.Clone(set)
		both.AddAll(other)
		check("its union", both, slices.Compact(slices.Sorted(slices.Values(slices.Concat(model, others)))))
		check("what passes a test", set.Where(other.Has), slices.Collect(set.Shared(other).All()))
		check("what it shares", set.Shared(other), slices.DeleteFunc(slices.Clone(model), func(t Task) bool { return !other.Has(t) }))

		text, _ := set.MarshalText()
		if err := other.UnmarshalText(text); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		check("its text", other, model)

		n := r.IntN(len(model) + 3)
		check("the lowest", set.Lowest(n), model[:min(n, len(model))])

		for range 20 {
			task := Task(1 + r.IntN(30))
			if set.Remove(task) != slices.Contains(model, task) {
				t.Fatalf("seed %d: %s is wrong about removing %d", seed, set, task)
			}
			model = slices.DeleteFunc(model, func(t Task) bool { return t == task })
			check("what is left", set, model)
		}
	}
}

func TestTaskSetText(t *testing.T) {
	for text, valid := range map[string]bool{
		"": true, "7": true, "1-40,42": true, "1-1000000": true, "2147483647": true,
		"1-1000001": false, "1-600000,700000-1300000": false, "2147483648": false,
		"4-1": false, "2,1": false, "1-3,3": false, "1,": false, "-1": false, "1-": false, "1-2-3": false, "a": false,
	} {
		var set TaskSet
		if err := set.UnmarshalText([]byte(text)); (err == nil) != valid || valid && set.String() != text {
			t.Errorf("%q: got %s, %v", text, set, err)
		}
	}
}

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
