# Completion for kaldiq in bash. kaldiq itself says what may come next.

_kaldiq() {
  local current=$2 words=() word i kind line
  # bash splits words at = and :, which would take JOB=1:4 apart.
  for ((i = 1; i <= COMP_CWORD; i++)); do
    word=${COMP_WORDS[i]}
    if [[ $i -gt 1 && ($word == [=:] || ${COMP_WORDS[i - 1]} == [=:]) ]]; then
      words[${#words[@]} - 1]+=$word
    else
      words+=("$word")
    fi
  done

  COMPREPLY=()
  {
    read -r kind
    if [[ $kind == words ]]; then
      while read -r line; do COMPREPLY+=("${line%%:*}"); done
    fi
  } < <("${1/#\~/$HOME}" completion next "${words[@]}" 2>/dev/null)

  case $kind in
    file | directory | command)
      compopt -o filenames 2>/dev/null
      while IFS= read -r line; do COMPREPLY+=("$line"); done < <(compgen -A "$kind" -- "$current")
      ;;
  esac
}

complete -F _kaldiq kaldiq
