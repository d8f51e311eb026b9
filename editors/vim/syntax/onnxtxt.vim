" The ONNX textual syntax, and the source text.
if exists("b:current_syntax")
  finish
endif

" Of two matches that start at one place, the later wins.
syntax match onnxName "\<\h\%(\w\|\.[[:alnum:]_{]\@=\|{[[:alnum:]_.,+ -]\+}\)*" contains=onnxSelf,onnxBraces
syntax match onnxSelf "\.\@1<!\<self\ze\." contained
syntax match onnxBraces "{[^}]*}" contained
syntax match onnxOperator "\<\h[[:alnum:]_.]*\%(:\w\+\)\?\ze\s*[<(]"
syntax match onnxKey "\<\h\w*\ze:\s"
syntax match onnxType "\<\%(u\?int\d\+\|b\?float\%(\d\w*\)\?\|complex\d\+\|double\|bool\|string\|undefined\)\>\.\@!"
syntax match onnxType "\<\%(seq\|map\|optional\|sparse_tensor\|opaque\)\ze\s*("
syntax match onnxKeyword "\<for\ze \+\w\+ \+in\>\|\%(\<for \+\w\+ \+\)\@40<=in\>\|\<weights\ze *{"
syntax match onnxLabel '[[:alnum:]_)\]=]\@1<!\[\%([0-9.]*[[:alpha:]_{]\%([[:alnum:]_.]\|{\?[[:alnum:]_ +-]\+}\)*\|"[^"]*"\)\]\ze \+[[:alnum:]_"=,]'
syntax match onnxNumber "\%([[:alnum:]_)\]]\@1<!-\)\?\<\%(\d\+\.\.\d\+\|\d\+\.\?\d*\%([eE][+-]\?\d\+\)\?\|\%(inf\|infinity\|nan\|true\|false\)\>\)"
syntax match onnxReference "\%(= *\)\@9<=@\w\+"
syntax region onnxString start=+"+ skip=+\\.+ end=+"+
syntax match onnxComment "\%(#\|//\).*"
syntax match onnxNote "#[:=].*"
" Between sizes, // divides.
syntax match onnxDivision "\%([[:alnum:]_)\]] \?\)\@2<=//\ze *\%((\|-\?\d\+ *\%([-+*/%,:)\]#]\|$\)\|[[:alnum:]_.]\+ *\%([-+*/%,:([].*\)\?[)\]]\)"
syntax match onnxDivision "\%([[:alnum:]_\]] \?\)\@2<=//\ze *[[:alnum:]_.]\+ *\%(#\|$\)"

highlight default link onnxOperator Function
highlight default link onnxKeyword Keyword
highlight default link onnxSelf Keyword
highlight default link onnxBraces Special
highlight default link onnxLabel Label
highlight default link onnxKey Identifier
highlight default link onnxType Type
highlight default link onnxNumber Number
highlight default link onnxReference PreProc
highlight default link onnxString String
highlight default link onnxComment Comment
highlight default link onnxNote SpecialComment

let b:current_syntax = "onnxtxt"
