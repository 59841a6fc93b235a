# Completion for vramrun, from: vramrun --completion fish

# Prints the finished words that follow vramrun's options, quoted.
function __vramrun_rest
    set -l words (commandline -opc)
    set -e words[1]
    while set -q words[1]; and string match -qr -- '^-(?!-$).' $words[1]
        if string match -qr -- '@AWAITS_VALUE@' $words[1]
            set -e words[1]
        end
        set -e words[1]
    end
    if set -q words[1]
        string escape -- $words
    end
end

function __vramrun_in_options
    test (count (__vramrun_rest)) -eq 0
end

function __vramrun_command
    set -l words (__vramrun_rest)
    set -l typed (commandline -ct)
    if not set -q words[1]; and string match -q -- '-*' "$typed"
        return
    end
    if test "$words[1]" = --
        set -e words[1]
    end
    while string match -qr -- '^[^=]+=' "$words[1]"
        set -e words[1]
    end
    set -a words "$typed"
    complete --do-complete="$words"
end

# Prints what is typed of an option's value.
function __vramrun_value
    commandline -ct | string replace -r -- '^--[^=]*=' ''
end

# Offers its arguments as the last item of a comma-separated list.
function __vramrun_list
    set -l before (__vramrun_value | string replace -r -- '[^,]*$' '')
    printf '%s\n' "$before"$argv
end

complete -c vramrun -f -a '(__vramrun_command)'
