/*! Built from analytics/console. It includes:

preact

The MIT License (MIT)

Copyright (c) 2015-present Jason Miller

Permission is hereby granted, free of charge, to any person obtaining a copy
of this software and associated documentation files (the "Software"), to deal
in the Software without restriction, including without limitation the rights
to use, copy, modify, merge, publish, distribute, sublicense, and/or sell
copies of the Software, and to permit persons to whom the Software is
furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in all
copies or substantial portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR
IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY,
FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE
AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER
LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM,
OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE
SOFTWARE.


uplot

The MIT License (MIT)

Copyright (c) 2022 Leon Sorokin

Permission is hereby granted, free of charge, to any person obtaining a copy
of this software and associated documentation files (the "Software"), to deal
in the Software without restriction, including without limitation the rights
to use, copy, modify, merge, publish, distribute, sublicense, and/or sell
copies of the Software, and to permit persons to whom the Software is
furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in
all copies or substantial portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR
IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY,
FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE
AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER
LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM,
OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN
THE SOFTWARE.
*/
var pe,Li,Jc,Nn,Gl,Vr,Di,$r,Ai,Yl,jl,Mi,ar=Symbol.for("pv"),qr={},zr=[],Zc=/^m(i|n|o|s|text|space)$/,Ni=Array.isArray,Oi=zr.slice,Xn=Object.assign;function Zn(e){e&&e.parentNode&&e.remove()}function Fr(e,t,n,o,r){var l={type:e,props:t,key:n,ref:o,__k:null,__:null,__b:0,__e:null,__c:null,constructor:ar,__v:r||++Li,__i:-1,__u:0};return!r&&pe.vnode&&pe.vnode(l),l}function ne(e){return e.children}function Hr(e,t){this.props=e,this.context=t,this.__g=0}function eo(e,t){if(t!=null){for(var n;t<e.__k.length;t++)if((n=e.__k[t])&&n.__e)return n.__e;if(typeof e.type!=
"function"||e.props.__P)return null}return e.__&&eo(e.__,e.__i+1)}function Kl(e){(8&e.__g||(e.__g|=8,Nn.push(e),Vr++))&&Gl==pe.debounceRendering||((Gl=pe.debounceRendering)||queueMicrotask)(Ii)}function Ii(){
try{for(var e,t,n,o,r,l,i,a=1;Nn.length;)if(pe.__k&&pe.__k(),Nn.length>a&&Nn.sort(Di),e=Nn.shift(),a=Nn.length,e&&8&e.__g&&(r=e.__P)&&(o=(t=e.__v).__e,l=[],i=[],(n=Xn({constructor:ar},t)).__v=t.__v+1,
pe.vnode&&pe.vnode(n),Jl(r,n,t,e.__n,r.namespaceURI,32&t.__u?[o]:null,l,o||eo(t),32&t.__u,i),n.__v=t.__v,n.__.__k[n.__i]=n,Fi(l,n,i),t.__=t.__e=null,n.__e!=o))for(;(n=n.__)&&n.__c&&!n.props.__P;)n.__e=
null,n.__k.some(function(p){return p&&(n.__e=p.__e)})}finally{(Vr=Nn.length)&&(Gl||queueMicrotask)(Ii)}}function Wi(e,t,n,o,r,l,i,a,p,f,d){var b,g,_,v,R,x,P,w=o.__k||zr;for(Ni(t)||(t=[t]),p=Xc(n,t,w,p,
x=t.length),b=0;b<x;b++)(_=n.__k[b])!=null&&(g=~_.__i&&w[_.__i]||qr,_.__i=b,P=Jl(e,_,g,r,l,i,a,p,f,d),v=_.__e,(g.ref!=_.ref||8&g.__u)&&(g.ref&&Zl(g.ref,null,_,g),_.ref&&d.push(_.ref,_.__c||v,_)),R=R||
v,!(4&_.__u)||_.__v&&p&&p==g.__e&&typeof _.type=="function"?typeof _.type=="function"&&P!==void 0?p=P:v&&(p=v.nextSibling):p=Ui(_,p,e,!g.__v),g.__&&(g.__=g.__e=null),_.__u&=-21);return n.__e=R,p}function Xc(e,t,n,o,r){
var l,i,a,p,f,d,b,g,_,v=n.length,R=v,x=0,P=0,w=e.__k=Array(r);for(l=0;l<r;l++)(i=t[l])!=null&&typeof i!="boolean"&&typeof i!="function"?(typeof i!="object"||i.constructor===String?i=w[l]=Fr(null,i):Ni(
i)?i=w[l]=Fr(ne,{children:i}):i.constructor===ar&&i.__b?i=w[l]=Fr(i.type,i.props,i.key,i.ref,i.__v):w[l]=i,p=l+x,i.__=e,i.__b=e.__b+1,a=null,~(f=i.__i=ef(i,n,p,R))&&(R--,(a=n[f])&&(a.__u|=2)),a&&a.__v?
(i.__u|=16,f==p-1?x--:f==p+1?x++:f!=p&&(f>p?x--:x++,P=1)):(~f||(r>v?x--:r<v&&x++),typeof i.type!="function"&&(i.__u|=4))):w[l]=null;if(P){for(d=[],b=[],l=0;l<r;l++)if((i=w[l])&&16&i.__u){for(x=0,g=d.length;x<
g;)d[_=x+g>>1]<i.__i?x=_+1:g=_;d[x]=i.__i,b[l]=x+1}for(x=d.length;l--;)b[l]&&(b[l]==x?x--:w[l].__u|=4)}if(R)for(l=0;l<v;l++)!(a=n[l])||2&a.__u||(a.__e==o&&(o=eo(a)),Xl(a,a));return o}function Ui(e,t,n,o){
var r,l,i,a,p;if(typeof e.type=="function"){if(e.props.__P)return t;if(r=e.__k)for(l=0;l<r.length;l++)(i=r[l])&&(i.__=e,t=Ui(i,t,n,!1));return t}for(t&&!t.parentNode&&(t=eo(e))&&!t.parentNode&&(t=null),
a=e.__e,p=t;p&&p.nodeType==8;)p=p.nextSibling;for(a!=p&&(!o&&n.moveBefore&&a.parentNode?n.moveBefore(a,t):n.insertBefore(a,t||null)),t=a;(t=t&&t.nextSibling)&&t.nodeType==8&&!t.data.startsWith("$s");)
;return t}function ef(e,t,n,o){var r,l=e.key,i=e.type,a=t[n],p=a&&!(2&a.__u);if(a===null&&l==null||p&&l==a.key&&i==a.type)return n;if(o>(p?1:0)){for(r=n-1;r>=0;r--)if((a=t[r])&&!(2&a.__u)&&l==a.key&&i==a.type)return r;
for(r=n+1;r<t.length;r++)if((a=t[r])&&!(2&a.__u)&&l==a.key&&i==a.type)return r}return-1}function Ei(e,t,n){n==null&&(n=""),t[0]=="-"?e.setProperty(t,n):e[t]=n}function Ur(e,t,n,o,r){var l,i;if(t=="sty\
le")if(typeof n=="string")e.style.cssText=n;else{if(typeof o=="string"&&(e.style.cssText=o=""),o)for(t in o)n&&t in n||Ei(e.style,t);if(n)for(t in n)o&&n[t]===o[t]||Ei(e.style,t,n[t])}else if(t[0]=="o"&&
t[1]=="n")typeof n!="function"&&(n=null),(e.__e||(e.__e={}))[t]=n,n&&typeof o=="function"||(i=jl[t]||(jl[t]=tf(t)),(e.__a||(e.__a={}))[t]=Yl,l=t!=(t=t.replace(Ai,"$1")),(t=t.slice(2))[0]<"a"&&(t=t.toLowerCase()),
n?e.addEventListener(t,i,l):e.removeEventListener(t,i,l));else{if(r=="http://www.w3.org/2000/svg")t=t.replace(/xlink(H|:h)/,"h").replace(/sName$/,"s");else if(t!="width"&&t!="height"&&t!="href"&&t!="l\
ist"&&t!="form"&&t!="tabIndex"&&t!="download"&&t!="rowSpan"&&t!="colSpan"&&t!="role"&&t!="popover"&&t in e)try{return void(e[t]=n??"")}catch{}if(typeof n=="function")return;n==null||n===!1&&t[4]!="-"?
e.removeAttribute(t):e.setAttribute(t,t=="popover"&&n==1?"":n)}}function tf(e){return function(t){var n=this.__e;if(n){if(n=n[e],t[$r]==null)t[$r]=Yl++;else if(t[$r]<this.__a[e])return;return n(pe.event?
pe.event(t):t)}}}function Jl(e,t,n,o,r,l,i,a,p,f){var d,b,g,_,v,R,x,P,w,C,T,j,O,V,q,W,L,E,Q=t.type;if(t.constructor!==ar)return null;128&n.__u&&(p=32&n.__u,d=n.__c.__z)&&(t.__u|=p,b=l=[],d.nodeType==8?
a=Br(d,l):l.push(d),a=l[0]||a),(d=pe.__b)&&d(t);e:if(typeof Q=="function"){g=i.length;try{if(P=t.props,w=(d=Q.prototype)&&d.render,C=(d=Q.contextType)&&o[d.__c],T=d?C?C.props.value:d.__:o,(_=n.__c)?(t.
__c=_,2&_.__g&&(_.__g|=1)):(w?t.__c=_=new Q(P,T):(t.__c=_=new Hr(P,T),_.constructor=Q,_.render=of),C&&C.sub(_),_.state||(_.state={}),_.__n=o,_.__g|=8,_.__h=[],_.__k=[]),w&&(_.__s||(_.__s=_.state),Q.getDerivedStateFromProps&&
(_.__s==_.state&&(_.__s=Xn({},_.__s)),Xn(_.__s,Q.getDerivedStateFromProps(P,_.__s)))),v=_.props,R=_.state,_.__v=t,n.__c){if(P!==v&&w&&!Q.getDerivedStateFromProps&&_.componentWillReceiveProps&&_.componentWillReceiveProps(
P,T),t.__v==n.__v&&!(8&_.__g)||!(4&_.__g)&&_.shouldComponentUpdate&&_.shouldComponentUpdate(P,_.__s,T)===!1){t.__v!=n.__v&&(_.props=P,_.state=_.__s,_.__g&=-9),t.__e=n.__e,t.__k=n.__k,t.__k.some(function(N){
N&&(N.__=t)}),zr.push.apply(_.__h,_.__k),_.__k=[],_.__h.length&&i.push(_),a=eo(n);break e}_.componentWillUpdate&&_.componentWillUpdate(P,_.__s,T),w&&_.componentDidUpdate&&_.__h.push(function(){_.componentDidUpdate(
v,R,x)})}else w&&!Q.getDerivedStateFromProps&&_.componentWillMount&&_.componentWillMount(),w&&_.componentDidMount&&_.__h.push(_.componentDidMount);_.context=T,_.props=P,_.__P=e,_.__g&=-5,j=pe.__r,O=w?
1:25;do _.__g&=-9,j&&j(t),d=_.render(_.props,_.state=_.__s,_.context);while(8&_.__g&&--O);w&&(zr.push.apply(_.__h,_.__k),_.__k=[]),_.state=_.__s,_.getChildContext&&(o=Xn({},o,_.getChildContext())),w&&
n.__c&&_.getSnapshotBeforeUpdate&&(x=_.getSnapshotBeforeUpdate(v,R)),V=d&&d.type===ne&&d.key==null?d.props.children:d,P.__P&&(d=a,r=(e=P.__P).namespaceURI,p=l=null,n.props&&n.props.__P!=e&&(n.__k.some(
function(N){N&&Xl(N,N)}),n.__k=null),a=n.__k&&eo(n,0)),a=Wi(e,V,t,n,o,r,l,i,a,p,f),P.__P&&(t.__e=null,a=d),t.__u&=-161,b&&b.some(Zn),_.__h.length&&i.push(_),1&_.__g&&(_.__g&=-4)}catch(N){if(i.length=g,
t.__v=null,p||l)if(N&&N.then){if(t.__u|=128|p,l){for(~(L=l.indexOf(a||void 0))||(L=l.length);(E=l[L-1])&&E.nodeType==8;)L--;for(;L<l.length;L++)if(E=l[L])if(l[L]=null,q){if(E==W)break}else{if(E.nodeType!=
8)break;E.data.startsWith("$s")&&(W=Br(q=E))}}if(!q){for(;a&&a.nodeType==8&&a.nextSibling;)a=a.nextSibling;q=a}(d=Br(q=t.__c.__z||(t.__c.__z=q)))?(t.__e=q,a=d):t.__e=a,a=a&&a.nextSibling}else l&&l.some(
Zn);else t.__e=n.__e;t.__k||(t.__k=n.__k||[]),t.__k.some(function(J){J&&(J.__=t)}),N&&N.then||$i(t),(d=n.__c)&&d.__v!=t&&((t.__c=d).__v=t),pe.__e(N,t,n)}}else a=t.__e=nf(n.__e,t,n,o,r,l,i,p,f,e);return(d=
pe.diffed)&&d(t),a}function Br(e,t){if(e&&e.nodeType==8&&e.data.startsWith("$s"))for(var n=1;e=e.nextSibling;){if(e.nodeType==8){if(e.data.startsWith("$s"))n++;else if(e.data.startsWith("/$s")&&!--n)return e}
t&&t.push(e)}}function $i(e){e&&(e.__c&&(e.__c.__g|=4),e.__k&&e.__k.some($i))}function Fi(e,t,n){for(var o=0;o<n.length;)Zl(n[o++],n[o++],n[o++]);pe.__c&&pe.__c(t,e),e.some(function(r){try{e=r.__h,r.__h=
[],e.some(function(l){l.call(r)})}catch(l){pe.__e(l,r.__v)}})}function nf(e,t,n,o,r,l,i,a,p,f){var d,b,g,_,v,R,x,P,w=n.props||qr,C=t.props,T=t.type;if(T=="svg"?r="http://www.w3.org/2000/svg":T=="math"?
r="http://www.w3.org/1998/Math/MathML":r||(r="http://www.w3.org/1999/xhtml"),l){for(d=0;d<l.length;d++)if((v=l[d])&&(T?v.localName==T:v.nodeType==3)){e=v,l[d]=null;break}}if(!e){if(P=f.ownerDocument||
document,!T)return P.createTextNode(C);e=P.createElementNS(r,T,C.is?C:f),a&&(pe.__m&&pe.__m(t,l),a=!1),l=null}if(T){if(f=T=="template"&&e.content||e,l=T=="textarea"&&C.defaultValue!=null?null:l&&Oi.call(
f.childNodes),!a&&l)for(w={},d=0;d<e.attributes.length;d++)w[(v=e.attributes[d]).name]=v.value;for(d in w)v=w[d],d=="dangerouslySetInnerHTML"?g=v:d=="children"||d in C||d=="value"&&"defaultValue"in C||
d=="checked"&&"defaultChecked"in C||Ur(e,d,null,v,r);for(d in C)v=C[d],d=="children"?_=v:d=="dangerouslySetInnerHTML"?b=v:d=="value"?R=v:d=="checked"?x=v:a&&typeof v!="function"||w[d]===v||Ur(e,d,v,w[d],
r);b?(a||g&&(b.__html==g.__html||b.__html==e.innerHTML)||(e.innerHTML=b.__html),t.__k=[]):(g&&(e.textContent=""),(T=="foreignObject"||r=="http://www.w3.org/1998/Math/MathML"&&Zc.test(T))&&(r="http://w\
ww.w3.org/1999/xhtml"),Wi(f,_,t,n,o,r,l,i,l?l[0]:n.__k&&eo(n,0),a,p),l&&l.some(Zn)),a&&T!="textarea"||(d="value",T=="progress"&&R==null?e.removeAttribute(d):R==null||R===e[d]&&(T!="progress"||R)||Ur(e,
d,R,w[d],r),d="checked",x!=null&&x!=e[d]&&Ur(e,d,x,w[d],r))}else w===C||a&&e.data==C||(e.data=C);return e}function Zl(e,t,n,o){try{typeof e=="function"?t?t.__x=e(t)||1:o&&(o=o.__c||o.__e)&&(t=o.__x)&&
(o.__x=null,typeof t=="function"?t():e(null)):e.current=t}catch(r){pe.__e(r,n)}}function Xl(e,t,n){var o,r,l,i;if(pe.unmount&&pe.unmount(e),!(o=e.ref)||o.current&&o.current!=e.__e||Zl(o,null,t,e),o=e.
__c){if(o.componentWillUnmount)try{o.componentWillUnmount()}catch(a){pe.__e(a,t)}o.__P=o.__n=null}if(o=e.__k)for(i=0;i<o.length;i++)o[i]&&Xl(o[i],t,typeof e.type!="function"||n&&!e.props.__P);n||((o=e.
__c)&&(o=o.__z)&&(r=Br(o,l=[]))&&(o==e.__e&&l.some(Zn),Zn(r),Zn(o)),Zn(e.__e)),e.__e=e.__c=e.__=null}function of(e,t,n){return this.constructor(e,n)}function Hi(e,t){var n,o,r,l;pe.__&&pe.__(e,t),t.nodeType==
9&&(t=t.documentElement),o=(n=e&&32&e.__u)?null:t.__k,t.__k=Fr(ne,{children:[e]}),r=[],l=[],Jl(t,t.__k,o||qr,qr,t.namespaceURI,o?null:t.firstChild?Oi.call(t.childNodes):null,r,o?o.__e:t.firstChild,n,l),
Fi(r,t.__k,l),t.__k.props.children=null}function Bi(e){function t(n){var o,r;return this.getChildContext||(o=new Set,(r={})[t.__c]=this,this.getChildContext=function(){return r},this.shouldComponentUpdate=function(l){this.props.value!=l.value&&
o.forEach(function(i){i.__g|=4,Kl(i)})},this.sub=function(l){o.add(l);var i=l.componentWillUnmount;l.componentWillUnmount=function(){o.delete(l),i&&i.call(l)}}),n.children}return t.__c="__cC"+Mi++,t.__=
e,t.Provider=(t.Consumer=function(n,o){return n.children(o)}).contextType=t,t}pe={__e:function(e,t,n,o){for(var r,l,i;t=t.__;)if((r=t.__c)&&(t=r.__v)&&!(1&r.__g)){r.__g|=4;try{if((i=(l=r.constructor)&&l.getDerivedStateFromError)&&r.setState(l.getDerivedStateFromError(e)),r.componentDidCatch&&
(r.componentDidCatch(e,o||{}),i=1),i&&8&r.__g)return void(r.__g|=2)}catch(a){e=a}}throw Vr=0,e}},Li=0,Jc=function(e){return e!=null&&e.constructor===ar},Hr.prototype.setState=function(e,t){var n=this.
__s;n&&n!=this.state||(n=this.__s=Xn({},this.state)),typeof e=="function"&&(e=e(Xn({},n),this.props)),e&&(Xn(n,e),this.__v&&(t&&this.__k.push(t),Kl(this)))},Hr.prototype.forceUpdate=function(e){this.__v&&
(this.__g|=4,e&&this.__h.push(e),Kl(this))},Hr.prototype.render=ne,Nn=[],Vr=0,Di=function(e,t){return e.__v.__b-t.__v.__b},$r=Symbol(),Ai=/(PointerCapture)$|Capture$/i,Yl=0,jl={},Mi=0;var Yi,st,Vi,es=Object.is,Qr=0,Ji=[],Gr=[],Je=pe,qi=Je.__r,zi=Je.diffed,Qi=Je.__c,Gi=Je.unmount;function Oo(e){var t=Yi++;Je.__h&&Je.__h(st,t,Qr||e),Qr=0;var n=st.__H||(st.__H={__:[],__h:[]});return n.
__[t]||(n.__[t]={})}function he(e){return Qr=1,rf(na,e)}function rf(e,t,n){var o,r=Oo(2);return r.t=e,r.__c||(r.__=[n?n(t):na(void 0,t),function(l){var i=(r.__N||r.__)[0],a=r.t(i,l);es(i,a)||(r.__N=[a,
r.__[1]],r.__c.setState({}))}],r.__c=st,st.__f||(st.__f=!0,st.shouldComponentUpdate=(o=st.shouldComponentUpdate,function(l,i,a){var p=this.__H;if(!p)return!0;var f=!1,d=this.props!=l;if(p.__.some(function(g){
g.__N&&(f=!0,es(g.__[0],g.__N[0])||(d=!0))}),o){var b=o.call(this,l,i,a);return f?b||d:b}return!f||d}))),r.__}function pt(e,t){var n=Oo(3);!Je.__s&&ns(n.__H,t)&&(n.__P=!0,n.__=e,n.u=t,st.__H.__h.push(
n))}function Zi(e,t){var n=Oo(4);!Je.__s&&ns(n.__H,t)&&(n.__P=!1,n.__=e,n.u=t,st.__h.push(n))}function to(e){return Qr=5,lf(function(){return{current:e}},[])}function lf(e,t){var n=Oo(7);return ns(n.__H,t)&&(n.__=e(),n.__H=t),n.__}function Xi(e){var t=st.context[e.__c],n=Oo(9);return n.c=e,t?(n.__==null&&(n.__=!0,t.sub(st)),t.props.value):e.__}function ea(e){var t=Oo(10),n=he();return t.__=e,st.componentDidCatch||(st.componentDidCatch=function(o,r){t.__&&t.__(o,r),n[1](o)}),[n[0],function(){return n[1]()}]}function ta(e){for(var t,n=[],o=function(){try{ur(t)}catch(r){e?Je.__e(r,{__:(t=t.__P)&&t.__v}):(t.__c=function(){throw r},n.push(t))}};t=Gr.shift();)o();Gr=n}function sf(){var e;do for(ta(1);e=Ji.shift();){
var t=e.__H;if(e.__P&&t)try{t.__h.some(ur),t.__h.some(ts),t.__h=[]}catch(n){t.__h=[],Je.__e(n,e.__v)}}while(Gr.length)}Je.__k=ta,Je.__r=function(e){qi&&qi(e);var t=e.__c,n=t.__H;n&&(st==t?t.__h=[]:(n.
__h.some(ur),n.__h.some(ts)),n.__h=[],n.__.some(function(o){o.__N&&(o.__=o.__N),o.u=o.__N=void 0})),st=t,Yi=0},Je.diffed=function(e){zi&&zi(e);var t=e.__c;t&&t.__H&&(t.__H.__h.length&&Ki(Ji.push(t)),t.
__H.__.some(function(n){n.u&&(n.__H=n.u)})),st=null},Je.__c=function(e,t){t.some(function(n){try{n.__h.some(ur),n.__h=n.__h.filter(function(o){return!o.__||ts(o)})}catch(o){n.__h=[function(){throw o}]}}),
Qi&&Qi(e,t)},Je.unmount=function(e){Gi&&Gi(e);var t,n,o=e.__c;o&&o.__H&&(o.__H.__.some(function(r){try{if(r.__P&&r.__c){if(n===void 0){for(n=e.__;n&&(!n.__c||!n.__c.__P);)n=n.__;n=n&&n.__c}r.__P=n,Ki(
Gr.push(r))}else ur(r)}catch(l){t=l}}),o.__H=void 0,t&&Je.__e(t,o.__v))};var ji=typeof requestAnimationFrame=="function";function af(e){var t=function(){clearTimeout(n),ji&&cancelAnimationFrame(o),setTimeout(
e)},n=setTimeout(t,35),o=ji&&requestAnimationFrame(t)}function Ki(e){e!=1&&Vi==Je.requestAnimationFrame||((Vi=Je.requestAnimationFrame)||af)(sf)}function ur(e){var t=e.__c;typeof t=="function"&&(e.__c=
void 0,t())}function ts(e){e.__c=e.__()}function ns(e,t){return!e||e.length!=t.length||t.some(function(n,o){return!es(n,e[o])})}function na(e,t){return typeof t=="function"?t(e):t}var uf=Symbol.for("pv"),cf=0;function c(e,t,n,o,r,l){t||(t={});var i,a,p=t;if("ref"in p&&typeof e!="function")for(a in p={},t)a=="ref"?i=t[a]:p[a]=t[a];var f={type:e,props:p,key:n,ref:i,__k:null,__:null,__b:0,__e:null,__c:null,constructor:uf,
__v:--cf,__i:-1,__u:0};return(r||l)&&(f.__source=r,f.__self=l),pe.vnode&&pe.vnode(f),f}var ff=["range","from","to","zone"],os=()=>new URLSearchParams(location.search),le=e=>os().get(e),oa=e=>os().getAll(e),Ze=(e,t)=>t.find(n=>n===le(e)),Rt=e=>Object.keys(e);function jr(e,t=new URLSearchParams){
for(let[n,o]of Object.entries(e)){t.delete(n);for(let r of[o??[]].flat())t.append(n,String(r))}return`?${t}`}var Xe=e=>jr(e,os()),it=e=>jr({...Object.fromEntries(ff.map(t=>[t,le(t)])),...e});function dn(e,t="\
pushState"){history[t](null,"",e),dispatchEvent(new PopStateEvent("popstate"))}var et=e=>dn(Xe(e));function ra(){let[,e]=he(location.search);pt(()=>{let t=()=>e(location.search);return addEventListener(
"popstate",t),()=>removeEventListener("popstate",t)},[])}function ye(e){return c("a",{...e,onClick:n=>{n.ctrlKey||n.metaKey||n.shiftKey||n.altKey||(n.preventDefault(),dn(e.href))}})}var la="token",pf=6e4,rs="tapline-unauthorized",cr=()=>sessionStorage.getItem(la),sa=e=>sessionStorage.setItem(la,e);async function Io(e,t={},n={}){let o=new Headers(n.headers);cr()&&o.set("authorizat\
ion",`Bearer ${cr()}`);let r=await fetch(`api/${e}${jr(t)}`,{...n,headers:o}).catch(i=>{let p=i.name==="TimeoutError"?"The server did not respond in time.":"Cannot reach tapline-analytics. Is it still\
 running?";throw new Error(p,{cause:i})});if(r.ok)return r;r.status===401&&dispatchEvent(new Event(rs));let{error:l=`The server responded with status ${r.status}.`}=await r.json().catch(()=>({}));throw new Error(
l)}var Kr=(e,t,n)=>typeof t=="number"?n?.source??String(t):t;async function Tn(e,t,n,o){let r=await Io(e,t,{signal:AbortSignal.any([n,AbortSignal.timeout(pf)])});return JSON.parse(await r.text(),o)}var tn=async(...e)=>(await Tn(
...e)).rows;async function ia(e,...t){let n=URL.createObjectURL(await(await Io(...t)).blob());Object.assign(document.createElement("a"),{href:n,download:e}).click(),setTimeout(()=>URL.revokeObjectURL(
n),6e4)}function kt(e,t,n){let[o,r]=he({});return pt(()=>{if(r(i=>i.key===e?i:{}),e===null)return;let l=new AbortController;return t(l.signal).then(i=>l.signal.aborted||r({key:e,data:i}),i=>l.signal.aborted||
r(a=>({...a,key:e,error:i}))),()=>l.abort()},[e,n]),o.key===e?o:{}}function Yr(e,t,n,o=0){let[r,l]=he(0),i=kt(e,t,`${r} ${o}`);return pt(()=>{let a=i.data||i.error?n(i.data):null;if(a===null)return;let p=new AbortController,
f=()=>l(g=>g+1),b=setTimeout(()=>document.hidden?document.addEventListener("visibilitychange",f,{signal:p.signal}):f(),a);return()=>{clearTimeout(b),p.abort()}},[i.data,i.error]),i}var Wo={"5m":3e5,"1h":36e5,"1d":864e5},no={"5m":"5 minutes","1h":"hour","1d":"day"},Zr=new Intl.DateTimeFormat().resolvedOptions().timeZone,ls=new Map;function Jr(e,t){ls.has(t)||ls.set(t,new Intl.DateTimeFormat(
"en",{timeZone:t,timeZoneName:"longOffset"}));let[,n,o=0,r=0]=/GMT([+-])(\d+):(\d+)/.exec(ls.get(t).format(e))??[];return(n==="-"?-1:1)*(Number(o)*36e5+Number(r)*6e4)}function Xr(e){try{return Number.
isFinite(Jr(0,e))}catch{return!1}}var yt=e=>new Date(e).toISOString().replace(".000",""),On=(e,t)=>new Date(e+Jr(e,t)).toISOString().slice(0,-5);function el(e,t){let n=Date.parse(`${e}Z`);if(Number.isNaN(
n))return NaN;let[o,r]=[n-864e5,n+864e5].map(l=>n-Jr(l,t));return[o,r].find(l=>l+Jr(l,t)===n)??o}var fr=(e,t)=>On(e,t).replace("T"," "),hn=(e,t)=>fr(e,t).slice(0,-3);function In(e,t,n){let[o,r]=[hn(e,
n),hn(t,n)];return`${o} \u2013 ${o.slice(0,10)===r.slice(0,10)?r.slice(11):r}`}function oo(e,t){let[n,o]=[0,e.length-1];if(!(t>=e[n]&&t<e[o]))return-1;for(;o-n>1;){let r=n+o>>1;[n,o]=e[r]<=t?[r,o]:[n,
r]}return n}var aa=["viewer","support","analyst","admin"],ss=Bi(null),Lt=()=>Xi(ss),Wn=(e,t)=>aa.indexOf(e.role)>=aa.indexOf(t);function Ne(){let e=le("zone");return e&&Xr(e)?e:Zr}var ua=new Map([["category","Cat\
egory"],["service","Service"],["application","Application"],["domain","Domain"],["remote_network","Remote network"],["remote_asn","Remote ASN"],["nas","NAS"],["cell","Cell"],["region","Region"],["term\
inal","Terminal"],["ip_version","IP version"]]),qt=e=>ua.get(e)??e,is=e=>[...new Set([...ua.keys(),...e])].filter(t=>t!=="all"&&e.includes(t));function ie({title:e,note:t,tools:n,isWide:o,children:r}){return c("section",{class:o?"panel wide":"panel","aria-label":e,children:[c("div",{class:"panel-head",children:[c("h2",{children:e}),n]}),r,t&&
c("p",{class:"note",children:t})]})}var Rn=({error:e})=>e&&c("p",{class:"banner error",role:"alert",children:e.message}),mt=({children:e})=>c("p",{class:"empty",children:e});function Re({result:e,children:t}){
let{data:n,error:o}=e;return c(ne,{children:[c(Rn,{error:o}),n!==void 0&&t(n),n===void 0&&!o&&c("p",{class:"empty","aria-busy":"true",children:"Loading\u2026"})]})}var Uo=({tiles:e})=>c("dl",{class:"t\
iles wide",children:e.map(({label:t,figure:n,detail:o})=>c("div",{class:"panel",children:[c("dt",{children:t}),c("dd",{class:"figure",children:n===void 0?"\u2026":n??"\u2013"}),e.some(r=>"detail"in r)&&
c("dd",{class:"note",children:o||"\xA0"})]},t))}),at=({label:e,options:t,value:n,onChange:o})=>c("label",{children:[c("span",{children:e}),c("select",{"aria-label":e,value:n,onChange:r=>o(r.currentTarget.
value),children:t.map(([r,l])=>c("option",{value:r,children:l},r))})]});function Be({fileName:e,path:t,query:n,body:o,label:r="CSV"}){let[l,i]=he(),a=()=>{i(void 0);let p=e.endsWith(".csv")?"csv":null;
ia(e,t,{...n,format:p},{method:o===void 0?"GET":"POST",body:o}).catch(i)};return c(ne,{children:[c("button",{type:"button",title:`Download ${e}`,onClick:a,children:r}),c(Rn,{error:l})]})}var mf="uplot",df="u-hz",hf="u-vt",_f="u-title",gf="u-wrap",bf="u-under",yf="u-over",wf="u-axis",so="u-off",Sf="u-select",vf="u-cursor-x",Tf="u-cursor-y",Rf="u-cursor-pt",kf="u-legend",Pf="u-live",xf="\
u-inline",Cf="u-series",Ef="u-marker",ca="u-label",Lf="u-value",mr="width",dr="height";var fa="bottom",$o="left",as="right",ks="#000",pa=ks+"0",us="mousemove",ma="mousedown",cs="mouseup",da="mouseenter",ha="mouseleave",_a="dblclick",Df="resize",Af="scroll",ga="change",ll="dppxchange",Ps="\
--",Qo=typeof window<"u",hs=Qo?document:null,Ho=Qo?window:null,Mf=Qo?navigator:null,me,tl;function _s(){let e=devicePixelRatio;me!=e&&(me=e,tl&&bs(ga,tl,_s),tl=matchMedia(`(min-resolution: ${me-.001}d\
ppx) and (max-resolution: ${me+.001}dppx)`),io(ga,tl,_s),Ho.dispatchEvent(new CustomEvent(ll)))}function Dt(e,t){if(t!=null){let n=e.classList;!n.contains(t)&&n.add(t)}}function gs(e,t){let n=e.classList;
n.contains(t)&&n.remove(t)}function Ce(e,t,n){e.style[t]=n+"px"}function nn(e,t,n,o){let r=hs.createElement(e);return t!=null&&Dt(r,t),n?.insertBefore(r,o),r}function zt(e,t){return nn("div",e,t)}var ba=new WeakMap;
function _n(e,t,n,o,r){let l="translate("+t+"px,"+n+"px)",i=ba.get(e);l!=i&&(e.style.transform=l,ba.set(e,l),t<0||n<0||t>o||n>r?Dt(e,so):gs(e,so))}var ya=new WeakMap;function wa(e,t,n){let o=t+n,r=ya.
get(e);o!=r&&(ya.set(e,o),e.style.background=t,e.style.borderColor=n)}var Sa=new WeakMap;function va(e,t,n,o){let r=t+""+n,l=Sa.get(e);r!=l&&(Sa.set(e,r),e.style.height=n+"px",e.style.width=t+"px",e.style.
marginLeft=o?-t/2+"px":0,e.style.marginTop=o?-n/2+"px":0)}var xs={passive:!0},Nf={...xs,capture:!0};function io(e,t,n,o){t.addEventListener(e,n,o?Nf:xs)}function bs(e,t,n,o){t.removeEventListener(e,n,
xs)}Qo&&_s();function on(e,t,n,o){let r;n=n||0,o=o||t.length-1;let l=o<=2147483647;for(;o-n>1;)r=l?n+o>>1:At((n+o)/2),t[r]<e?n=r:o=r;return e-t[n]<=t[o]-e?n:o}function Ya(e){return(n,o,r)=>{let l=-1,i=-1;
for(let a=o;a<=r;a++)if(e(n[a])){l=a;break}for(let a=r;a>=o;a--)if(e(n[a])){i=a;break}return[l,i]}}var Ja=e=>e!=null,Za=e=>e!=null&&e>0,al=Ya(Ja),Of=Ya(Za);function If(e,t,n,o=0,r=!1){let l=r?Of:al,i=r?
Za:Ja;[t,n]=l(e,t,n);let a=e[t],p=e[t];if(t>-1)if(o==1)a=e[t],p=e[n];else if(o==-1)a=e[n],p=e[t];else for(let f=t;f<=n;f++){let d=e[f];i(d)&&(d<a?a=d:d>p&&(p=d))}return[a??we,p??-we]}function ul(e,t,n,o){
let r=ka(e),l=ka(t);e==t&&(r==-1?(e*=n,t/=n):(e/=n,t*=n));let i=n==10?kn:Xa,a=r==1?At:Qt,p=l==1?Qt:At,f=a(i(qe(e))),d=p(i(qe(t))),b=Bo(n,f),g=Bo(n,d);return n==10&&(f<0&&(b=Se(b,-f)),d<0&&(g=Se(g,-d))),
o||n==2?(e=b*r,t=g*l):(e=ou(e,b),t=cl(t,g)),[e,t]}function Cs(e,t,n,o){let r=ul(e,t,n,o);return e==0&&(r[0]=0),t==0&&(r[1]=0),r}var Es=.1,Ta={mode:3,pad:Es},_r={pad:0,soft:null,mode:0},Wf={min:_r,max:_r};
function sl(e,t,n,o){return fl(n)?Ra(e,t,n):(_r.pad=n,_r.soft=o?0:null,_r.mode=o?3:0,Ra(e,t,Wf))}function ce(e,t){return e??t}function Uf(e,t,n){for(t=ce(t,0),n=ce(n,e.length-1);t<=n;){if(e[t]!=null)return!0;
t++}return!1}function Ra(e,t,n){let o=n.min,r=n.max,l=ce(o.pad,0),i=ce(r.pad,0),a=ce(o.hard,-we),p=ce(r.hard,we),f=ce(o.soft,we),d=ce(r.soft,-we),b=ce(o.mode,0),g=ce(r.mode,0),_=t-e,v=kn(_),R=wt(qe(e),
qe(t)),x=kn(R),P=qe(x-v);(_<1e-24||P>10)&&(_=0,(e==0||t==0)&&(_=1e-24,b==2&&f!=we&&(l=0),g==2&&d!=-we&&(i=0)));let w=_||R||1e3,C=kn(w),T=Bo(10,At(C)),j=w*(_==0?e==0?.1:1:l),O=Se(ou(e-j,T/10),24),V=e>=
f&&(b==1||b==3&&O<=f||b==2&&O>=f)?f:we,q=wt(a,O<V&&e>=V?V:rn(V,O)),W=w*(_==0?t==0?.1:1:i),L=Se(cl(t+W,T/10),24),E=t<=d&&(g==1||g==3&&L>=d||g==2&&L<=d)?d:-we,Q=rn(p,L>E&&t<=E?E:wt(E,L));return q==Q&&q==
0&&(Q=100),[q,Q]}var $f=new Intl.NumberFormat(Qo?Mf.language:"en-US"),Ls=e=>$f.format(e),Mt=Math,rl=Mt.PI,qe=Mt.abs,At=Mt.floor,Ve=Mt.round,Qt=Mt.ceil,rn=Mt.min,wt=Mt.max,Bo=Mt.pow,ka=Mt.sign,kn=Mt.log10,
Xa=Mt.log2,Ff=(e,t=1)=>Mt.sinh(e)*t,fs=(e,t=1)=>Mt.asinh(e/t),we=1/0;function Pa(e){return(kn((e^e>>31)-(e>>31))|0)+1}function ys(e,t,n){return rn(wt(e,t),n)}function eu(e){return typeof e=="function"}
function se(e){return eu(e)?e:()=>e}var Hf=()=>{},tu=e=>e,nu=(e,t)=>t,Bf=e=>null,xa=e=>!0,Ca=(e,t)=>e==t,Vf=/\.\d*?(?=9{6,}|0{6,})/gm,ao=e=>{if(lu(e)||$n.has(e))return e;let t=`${e}`,n=t.match(Vf);if(n==
null)return e;let o=n[0].length-1;if(t.indexOf("e-")!=-1){let[r,l]=t.split("e");return+`${ao(r)}e${l}`}return Se(e,o)};function ro(e,t){return ao(Se(ao(e/t))*t)}function cl(e,t){return ao(Qt(ao(e/t))*
t)}function ou(e,t){return ao(At(ao(e/t))*t)}function Se(e,t=0){if(lu(e))return e;let n=10**t,o=e*n*(1+Number.EPSILON);return Ve(o)/n}var $n=new Map;function ru(e){return((""+e).split(".")[1]||"").length}
function br(e,t,n,o){let r=[],l=o.map(ru);for(let i=t;i<n;i++){let a=qe(i),p=Se(Bo(e,i),a);for(let f=0;f<o.length;f++){let d=e==10?+`${o[f]}e${i}`:o[f]*p,b=(i>=0?0:a)+(i>=l[f]?0:l[f]),g=e==10?d:Se(d,b);
r.push(g),$n.set(g,b)}}return r}var gr={},Ds=[],Vo=[null,null],Un=Array.isArray,lu=Number.isInteger,qf=e=>e===void 0;function Ea(e){return typeof e=="string"}function fl(e){let t=!1;if(e!=null){let n=e.
constructor;t=n==null||n==Object}return t}function zf(e){return e!=null&&typeof e=="object"}var Qf=Object.getPrototypeOf(Uint8Array),su="__proto__";function qo(e,t=fl){let n;if(Un(e)){let o=e.find(r=>r!=
null);if(Un(o)||t(o)){n=Array(e.length);for(let r=0;r<e.length;r++)n[r]=qo(e[r],t)}else n=e.slice()}else if(e instanceof Qf)n=e.slice();else if(t(e)){n={};for(let o in e)o!=su&&(n[o]=qo(e[o],t))}else n=
e;return n}function $e(e){let t=arguments;for(let n=1;n<t.length;n++){let o=t[n];for(let r in o)r!=su&&(fl(e[r])?$e(e[r],qo(o[r])):e[r]=qo(o[r]))}return e}var Gf=0,jf=1,Kf=2;function Yf(e,t,n){for(let o=0,
r,l=-1;o<t.length;o++){let i=t[o];if(i>l){for(r=i-1;r>=0&&e[r]==null;)e[r--]=null;for(r=i+1;r<n&&e[r]==null;)e[l=r++]=null}}}function Jf(e,t){if(ep(e)){let i=e[0].slice();for(let a=1;a<e.length;a++)i.
push(...e[a].slice(1));return tp(i[0])||(i=Xf(i)),i}let n=new Set;for(let i=0;i<e.length;i++){let p=e[i][0],f=p.length;for(let d=0;d<f;d++)n.add(p[d])}let o=[Array.from(n).sort((i,a)=>i-a)],r=o[0].length,
l=new Map;for(let i=0;i<r;i++)l.set(o[0][i],i);for(let i=0;i<e.length;i++){let a=e[i],p=a[0];for(let f=1;f<a.length;f++){let d=a[f],b=Array(r).fill(void 0),g=t?t[i][f]:jf,_=[];for(let v=0;v<d.length;v++){
let R=d[v],x=l.get(p[v]);R===null?g!=Gf&&(b[x]=R,g==Kf&&_.push(x)):b[x]=R}Yf(b,_,r),o.push(b)}}return o}var Zf=typeof queueMicrotask>"u"?e=>Promise.resolve().then(e):queueMicrotask;function Xf(e){let t=e[0],
n=t.length,o=Array(n);for(let l=0;l<o.length;l++)o[l]=l;o.sort((l,i)=>t[l]-t[i]);let r=[];for(let l=0;l<e.length;l++){let i=e[l],a=Array(n);for(let p=0;p<n;p++)a[p]=i[o[p]];r.push(a)}return r}function ep(e){
let t=e[0][0],n=t.length;for(let o=1;o<e.length;o++){let r=e[o][0];if(r.length!=n)return!1;if(r!=t){for(let l=0;l<n;l++)if(r[l]!=t[l])return!1}}return!0}function tp(e,t=100){let n=e.length;if(n<=1)return!0;
let o=0,r=n-1;for(;o<=r&&e[o]==null;)o++;for(;r>=o&&e[r]==null;)r--;if(r<=o)return!0;let l=wt(1,At((r-o+1)/t));for(let i=e[o],a=o+l;a<=r;a+=l){let p=e[a];if(p!=null){if(p<=i)return!1;i=p}}return!0}var iu=[
"January","February","March","April","May","June","July","August","September","October","November","December"],au=["Sunday","Monday","Tuesday","Wednesday","Thursday","Friday","Saturday"];function uu(e){
return e.slice(0,3)}var np=au.map(uu),op=iu.map(uu),rp={MMMM:iu,MMM:op,WWWW:au,WWW:np};function pr(e){return(e<10?"0":"")+e}function lp(e){return(e<10?"00":e<100?"0":"")+e}var sp={YYYY:e=>e.getFullYear(),
YY:e=>(e.getFullYear()+"").slice(2),MMMM:(e,t)=>t.MMMM[e.getMonth()],MMM:(e,t)=>t.MMM[e.getMonth()],MM:e=>pr(e.getMonth()+1),M:e=>e.getMonth()+1,DD:e=>pr(e.getDate()),D:e=>e.getDate(),WWWW:(e,t)=>t.WWWW[e.
getDay()],WWW:(e,t)=>t.WWW[e.getDay()],HH:e=>pr(e.getHours()),H:e=>e.getHours(),h:e=>{let t=e.getHours();return t==0?12:t>12?t-12:t},AA:e=>e.getHours()>=12?"PM":"AM",aa:e=>e.getHours()>=12?"pm":"am",a:e=>e.
getHours()>=12?"p":"a",mm:e=>pr(e.getMinutes()),m:e=>e.getMinutes(),ss:e=>pr(e.getSeconds()),s:e=>e.getSeconds(),fff:e=>lp(e.getMilliseconds())};function As(e,t){t=t||rp;let n=[],o=/\{([a-z]+)\}|[^{]+/gi,
r;for(;r=o.exec(e);)n.push(r[0][0]=="{"?sp[r[1]]:r[0]);return l=>{let i="";for(let a=0;a<n.length;a++)i+=typeof n[a]=="string"?n[a]:n[a](l,t);return i}}var ip=new Intl.DateTimeFormat().resolvedOptions().
timeZone;function ap(e,t){let n;return t=="UTC"||t=="Etc/UTC"?n=new Date(+e+e.getTimezoneOffset()*6e4):t==ip?n=e:(n=new Date(e.toLocaleString("en-US",{timeZone:t})),n.setMilliseconds(e.getMilliseconds())),
n}var cu=e=>e%1==0,il=[1,2,2.5,5],up=br(10,-32,0,il),fu=br(10,0,32,il),cp=fu.filter(cu),lo=up.concat(fu),Ms=`
`,pu="{YYYY}",La=Ms+pu,mu="{M}/{D}",hr=Ms+mu,nl=hr+"/{YY}",du="{aa}",fp="{h}:{mm}",Fo=fp+du,Da=Ms+Fo,Aa=":{ss}",de=null;function hu(e){let t=e*1e3,n=t*60,o=n*60,r=o*24,l=r*30,i=r*365,p=(e==1?br(10,0,3,
il).filter(cu):br(10,-3,0,il)).concat([t,t*5,t*10,t*15,t*30,n,n*5,n*10,n*15,n*30,o,o*2,o*3,o*4,o*6,o*8,o*12,r,r*2,r*3,r*4,r*5,r*6,r*7,r*8,r*9,r*10,r*15,l,l*2,l*3,l*4,l*6,i,i*2,i*5,i*10,i*25,i*50,i*100]),
f=[[i,pu,de,de,de,de,de,de,1],[r*28,"{MMM}",La,de,de,de,de,de,1],[r,mu,La,de,de,de,de,de,1],[o,"{h}"+du,nl,de,hr,de,de,de,1],[n,Fo,nl,de,hr,de,de,de,1],[t,Aa,nl+" "+Fo,de,hr+" "+Fo,de,Da,de,1],[e,Aa+"\
.{fff}",nl+" "+Fo,de,hr+" "+Fo,de,Da,de,1]];function d(b){return(g,_,v,R,x,P)=>{let w=[],C=x>=i,T=x>=l&&x<i,j=b(v),O=Se(j*e,3),V=ps(j.getFullYear(),C?0:j.getMonth(),T||C?1:j.getDate()),q=Se(V*e,3);if(T||
C){let W=T?x/l:0,L=C?x/i:0,E=O==q?O:Se(ps(V.getFullYear()+L,V.getMonth()+W,1)*e,3),Q=new Date(Ve(E/e)),N=Q.getFullYear(),J=Q.getMonth();for(let z=0;E<=R;z++){let ee=ps(N+L*z,J+W*z,1),G=ee-b(Se(ee*e,3));
E=Se((+ee+G)*e,3),E<=R&&w.push(E)}}else{let W=x>=r?r:x,L=At(v)-At(O),E=q+L+cl(O-q,W);w.push(E);let Q=b(E),N=Q.getHours()+Q.getMinutes()/n+Q.getSeconds()/o,J=x/o,z=g.axes[_]._space,ee=P/z;for(;E=Se(E+x,
e==1?0:3),!(E>R);)if(J>1){let G=At(Se(N+J,6))%24,re=b(E).getHours()-G;re>1&&(re=-1),E-=re*o,N=(N+J)%24;let M=w[w.length-1];Se((E-M)/x,3)*ee>=.7&&w.push(E)}else w.push(E)}return w}}return[p,f,d]}var[pp,
mp,dp]=hu(1),[hp,_p,gp]=hu(.001);br(2,-53,53,[1]);function Ma(e,t){return e.map(n=>n.map((o,r)=>r==0||r==8||o==null?o:t(r==1||n[8]==0?o:n[1]+o)))}function Na(e,t){return(n,o,r,l,i)=>{let a=t.find(v=>i>=
v[0])||t[t.length-1],p,f,d,b,g,_;return o.map(v=>{let R=e(v),x=R.getFullYear(),P=R.getMonth(),w=R.getDate(),C=R.getHours(),T=R.getMinutes(),j=R.getSeconds(),O=x!=p&&a[2]||P!=f&&a[3]||w!=d&&a[4]||C!=b&&
a[5]||T!=g&&a[6]||j!=_&&a[7]||a[1];return p=x,f=P,d=w,b=C,g=T,_=j,O(R)})}}function bp(e,t){let n=As(t);return(o,r,l,i,a)=>r.map(p=>n(e(p)))}function ps(e,t,n){return new Date(e,t,n)}function Oa(e,t){return t(
e)}var yp="{YYYY}-{MM}-{DD} {h}:{mm}{aa}";function Ia(e,t){return(n,o,r,l)=>l==null?Ps:t(e(o))}function wp(e,t){let n=e.series[t];return n.width?n.stroke(e,t):n.points.width?n.points.stroke(e,t):null}
function Sp(e,t){return e.series[t].fill(e,t)}var vp={show:!0,live:!0,isolate:!1,mount:Hf,markers:{show:!0,width:2,stroke:wp,fill:Sp,dash:"solid"},idx:null,idxs:null,values:[]};function Tp(e,t){let n=e.
cursor.points,o=zt(),r=n.size(e,t);Ce(o,mr,r),Ce(o,dr,r);let l=r/-2;Ce(o,"marginLeft",l),Ce(o,"marginTop",l);let i=n.width(e,t,r);return i&&Ce(o,"borderWidth",i),o}function Rp(e,t){let n=e.series[t].points;
return n._fill||n._stroke}function kp(e,t){let n=e.series[t].points;return n._stroke||n._fill}function Pp(e,t){return e.series[t].points.size}var ms=[0,0];function xp(e,t,n){return ms[0]=t,ms[1]=n,ms}
function ol(e,t,n,o=!0){return r=>{r.button==0&&(!o||r.target==t)&&n(r)}}function ds(e,t,n,o=!0){return r=>{(!o||r.target==t)&&n(r)}}var Cp={show:!0,x:!0,y:!0,lock:!1,move:xp,points:{one:!1,show:Tp,size:Pp,
width:0,stroke:kp,fill:Rp},bind:{mousedown:ol,mouseup:ol,click:ol,dblclick:ol,mousemove:ds,mouseleave:ds,mouseenter:ds},drag:{setScale:!0,x:!0,y:!1,dist:0,uni:null,click:(e,t)=>{t.stopPropagation(),t.
stopImmediatePropagation()},_x:!1,_y:!1},focus:{dist:(e,t,n,o,r)=>o-r,prox:-1,bias:0},hover:{skip:[void 0],prox:null,bias:0},left:-10,top:-10,idx:null,dataIdx:null,idxs:null,event:null},_u={show:!0,stroke:"\
rgba(0,0,0,0.07)",width:2},Ns=$e({},_u,{filter:nu}),gu=$e({},Ns,{size:10}),bu=$e({},_u,{show:!1}),Os='12px system-ui, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, "Noto Sans", sans-seri\
f, "Apple Color Emoji", "Segoe UI Emoji", "Segoe UI Symbol", "Noto Color Emoji"',yu="bold "+Os,wu=1.5,Wa={show:!0,scale:"x",stroke:ks,space:50,gap:5,alignTo:1,size:50,labelGap:0,labelSize:30,labelFont:yu,
side:2,grid:Ns,ticks:gu,border:bu,font:Os,lineGap:wu,rotate:0},Ep="Value",Lp="Time",Ua={show:!0,scale:"x",auto:!1,sorted:1,min:we,max:-we,idxs:[]};function Dp(e,t,n,o,r){return t.map(l=>l==null?"":Ls(
l))}function Ap(e,t,n,o,r,l,i){let a=[],p=$n.get(r)||0;n=i?n:Se(cl(n,r),p);for(let f=n;f<=o;f=Se(f+r,p))a.push(Object.is(f,-0)?0:f);return a}function ws(e,t,n,o,r,l,i){let a=[],p=e.scales[e.axes[t].scale].
log,f=p==10?kn:Xa,d=At(f(n));r=Bo(p,d),p==10&&(r=lo[on(r,lo)]);let b=n,g=r*p;p==10&&(g=lo[on(g,lo)]);do a.push(b),b=b+r,p==10&&!$n.has(b)&&(b=Se(b,$n.get(r))),b>=g&&(r=b,g=r*p,p==10&&(g=lo[on(g,lo)]));while(b<=
o);return a}function Mp(e,t,n,o,r,l,i){let p=e.scales[e.axes[t].scale].asinh,f=o>p?ws(e,t,wt(p,n),o,r):[p],d=o>=0&&n<=0?[0]:[];return(n<-p?ws(e,t,wt(p,-o),-n,r):[p]).reverse().map(g=>-g).concat(d,f)}var Su=/./,
Np=/[12357]/,Op=/[125]/,$a=/1/,Ss=(e,t,n,o)=>e.map((r,l)=>t==4&&r==0||l%o==0&&n.test(r.toExponential()[r<0?1:0])?r:null);function Ip(e,t,n,o,r){let l=e.axes[n],i=l.scale,a=e.scales[i],p=e.valToPos,f=l.
_space,d=p(10,i),b=p(9,i)-d>=f?Su:p(7,i)-d>=f?Np:p(5,i)-d>=f?Op:$a;if(b==$a){let g=qe(p(1,i)-d);if(g<f)return Ss(t.slice().reverse(),a.distr,b,Qt(f/g)).reverse()}return Ss(t,a.distr,b,1)}function Wp(e,t,n,o,r){
let l=e.axes[n],i=l.scale,a=l._space,p=e.valToPos,f=qe(p(1,i)-p(2,i));return f<a?Ss(t.slice().reverse(),3,Su,Qt(a/f)).reverse():t}function Up(e,t,n,o){return o==null?Ps:t==null?"":Ls(t)}var Fa={show:!0,
scale:"y",stroke:ks,space:30,gap:5,alignTo:1,size:50,labelGap:0,labelSize:30,labelFont:yu,side:3,grid:Ns,ticks:gu,border:bu,font:Os,lineGap:wu,rotate:0};function $p(e,t){let n=3+(e||1)*2;return Se(n*t,
3)}function Fp(e,t){let{scale:n,idxs:o}=e.series[0],r=e._data[0],l=e.valToPos(r[o[0]],n,!0),i=e.valToPos(r[o[1]],n,!0),a=qe(i-l),p=e.series[t],f=a/(p.points.space*me);return o[1]-o[0]<=f}var Ha={scale:null,
auto:!0,sorted:0,min:we,max:-we},vu=(e,t,n,o,r)=>r,Ba={show:!0,auto:!0,sorted:0,gaps:vu,alpha:1,facets:[$e({},Ha,{scale:"x"}),$e({},Ha,{scale:"y"})]},Va={scale:"y",auto:!0,sorted:0,show:!0,spanGaps:!1,
gaps:vu,alpha:1,points:{show:Fp,filter:null},values:null,min:we,max:-we,idxs:[],path:null,clip:null};function Hp(e,t,n,o,r){return n/10}var Tu={time:!0,auto:!0,distr:1,log:10,asinh:1,min:null,max:null,
dir:1,ori:0},Bp=$e({},Tu,{time:!1,ori:1}),qa={};function Ru(e,t){let n=qa[e];return n||(n={key:e,plots:[],sub(o){n.plots.push(o)},unsub(o){n.plots=n.plots.filter(r=>r!=o)},pub(o,r,l,i,a,p,f){for(let d=0;d<
n.plots.length;d++)n.plots[d]!=r&&n.plots[d].pub(o,r,l,i,a,p,f)}},e!=null&&(qa[e]=n)),n}var zo=1,vs=2;function uo(e,t,n){let o=e.mode,r=e.series[t],l=o==2?e._data[t]:e._data,i=e.scales,a=e.bbox,p=l[0],
f=o==2?l[1]:l[t],d=o==2?i[r.facets[0].scale]:i[e.series[0].scale],b=o==2?i[r.facets[1].scale]:i[r.scale],g=a.left,_=a.top,v=a.width,R=a.height,x=e.valToPosH,P=e.valToPosV;return d.ori==0?n(r,p,f,d,b,x,
P,g,_,v,R,ml,Go,hl,Pu,Cu):n(r,p,f,d,b,P,x,_,g,R,v,dl,jo,Us,xu,Eu)}function Is(e,t){let n=0,o=0,r=ce(e.bands,Ds);for(let l=0;l<r.length;l++){let i=r[l];i.series[0]==t?n=i.dir:i.series[1]==t&&(i.dir==1?
o|=1:o|=2)}return[n,o==1?-1:o==2?1:o==3?2:0]}function Vp(e,t,n,o,r){let l=e.mode,i=e.series[t],a=l==2?i.facets[1].scale:i.scale,p=e.scales[a];return r==-1?p.min:r==1?p.max:p.distr==3?p.dir==1?p.min:p.
max:0}function Pn(e,t,n,o,r,l){return uo(e,t,(i,a,p,f,d,b,g,_,v,R,x)=>{let P=i.pxRound,w=f.dir*(f.ori==0?1:-1),C=f.ori==0?Go:jo,T,j;w==1?(T=n,j=o):(T=o,j=n);let O=P(b(a[T],f,R,_)),V=P(g(p[T],d,x,v)),q=P(
b(a[j],f,R,_)),W=P(g(l==1?d.max:d.min,d,x,v)),L=new Path2D(r);return C(L,q,W),C(L,O,W),C(L,O,V),L})}function pl(e,t,n,o,r,l){let i=null;if(e.length>0){i=new Path2D;let a=t==0?hl:Us,p=n;for(let b=0;b<e.
length;b++){let g=e[b];if(g[1]>g[0]){let _=g[0]-p;_>0&&a(i,p,o,_,o+l),p=g[1]}}let f=n+r-p,d=10;f>0&&a(i,p,o-d/2,f,o+l+d)}return i}function qp(e,t,n){let o=e[e.length-1];o&&o[0]==t?o[1]=n:e.push([t,n])}
function Ws(e,t,n,o,r,l,i){let a=[],p=e.length;for(let f=r==1?n:o;f>=n&&f<=o;f+=r)if(t[f]===null){let b=f,g=f;if(r==1)for(;++f<=o&&t[f]===null;)g=f;else for(;--f>=n&&t[f]===null;)g=f;let _=l(e[b]),v=g==
b?_:l(e[g]),R=b-r;_=i<=0&&R>=0&&R<p?l(e[R]):_;let P=g+r;v=i>=0&&P>=0&&P<p?l(e[P]):v,v>=_&&a.push([_,v])}return a}function za(e){return e==0?tu:e==1?Ve:t=>ro(t,e)}function ku(e){let t=e==0?ml:dl,n=e==0?
(r,l,i,a,p,f)=>{r.arcTo(l,i,a,p,f)}:(r,l,i,a,p,f)=>{r.arcTo(i,l,p,a,f)},o=e==0?(r,l,i,a,p)=>{r.rect(l,i,a,p)}:(r,l,i,a,p)=>{r.rect(i,l,p,a)};return(r,l,i,a,p,f=0,d=0)=>{f==0&&d==0?o(r,l,i,a,p):(f=rn(f,
a/2,p/2),d=rn(d,a/2,p/2),t(r,l+f,i),n(r,l+a,i,l+a,i+p,f),n(r,l+a,i+p,l,i+p,d),n(r,l,i+p,l,i,d),n(r,l,i,l+a,i,f),r.closePath())}}var ml=(e,t,n)=>{e.moveTo(t,n)},dl=(e,t,n)=>{e.moveTo(n,t)},Go=(e,t,n)=>{
e.lineTo(t,n)},jo=(e,t,n)=>{e.lineTo(n,t)},hl=ku(0),Us=ku(1),Pu=(e,t,n,o,r,l)=>{e.arc(t,n,o,r,l)},xu=(e,t,n,o,r,l)=>{e.arc(n,t,o,r,l)},Cu=(e,t,n,o,r,l,i)=>{e.bezierCurveTo(t,n,o,r,l,i)},Eu=(e,t,n,o,r,l,i)=>{
e.bezierCurveTo(n,t,r,o,i,l)};function Lu(e){return(t,n,o,r,l)=>uo(t,n,(i,a,p,f,d,b,g,_,v,R,x)=>{let{pxRound:P,points:w}=i,C,T;f.ori==0?(C=ml,T=Pu):(C=dl,T=xu);let j=Se(w.width*me,3),O=(w.size-w.width)/
2*me,V=Se(O*2,3),q=new Path2D,W=new Path2D,{left:L,top:E,width:Q,height:N}=t.bbox;hl(W,L-V,E-V,Q+V*2,N+V*2);let J=z=>{if(p[z]!=null){let ee=P(b(a[z],f,R,_)),G=P(g(p[z],d,x,v));C(q,ee+O,G),T(q,ee,G,O,0,
rl*2)}};if(l)l.forEach(J);else for(let z=o;z<=r;z++)J(z);return{stroke:j>0?q:null,fill:q,clip:W,flags:zo|vs}})}function Du(e){return(t,n,o,r,l,i)=>{o!=r&&(l!=o&&i!=o&&e(t,n,o),l!=r&&i!=r&&e(t,n,r),e(t,
n,i))}}var zp=Du(Go),Qp=Du(jo);function Au(e){let t=ce(e?.alignGaps,0);return(n,o,r,l)=>uo(n,o,(i,a,p,f,d,b,g,_,v,R,x)=>{[r,l]=al(p,r,l);let P=i.pxRound,w=N=>P(b(N,f,R,_)),C=N=>P(g(N,d,x,v)),T,j;f.ori==
0?(T=Go,j=zp):(T=jo,j=Qp);let O=f.dir*(f.ori==0?1:-1),V={stroke:new Path2D,fill:null,clip:null,band:null,gaps:null,flags:zo},q=V.stroke,W=!1;if(l-r>=R*4){let N=H=>n.posToVal(H,f.key,!0),J=null,z=null,
ee,G,ot,_e=w(a[O==1?r:l]),re=w(a[r]),M=w(a[l]),K=N(O==1?re+1:M-1);for(let H=O==1?r:l;H>=r&&H<=l;H+=O){let ae=a[H],ge=(O==1?ae<K:ae>K)?_e:w(ae),I=p[H];ge==_e?I!=null?(G=I,J==null?(T(q,ge,C(G)),ee=J=z=G):
G<J?J=G:G>z&&(z=G)):I===null&&(W=!0):(J!=null&&j(q,_e,C(J),C(z),C(ee),C(G)),I!=null?(G=I,T(q,ge,C(G)),J=z=ee=G):(J=z=null,I===null&&(W=!0)),_e=ge,K=N(_e+O))}J!=null&&J!=z&&ot!=_e&&j(q,_e,C(J),C(z),C(ee),
C(G))}else for(let N=O==1?r:l;N>=r&&N<=l;N+=O){let J=p[N];J===null?W=!0:J!=null&&T(q,w(a[N]),C(J))}let[E,Q]=Is(n,o);if(i.fill!=null||E!=0){let N=V.fill=new Path2D(q),J=i.fillTo(n,o,i.min,i.max,E),z=C(
J),ee=w(a[r]),G=w(a[l]);O==-1&&([G,ee]=[ee,G]),T(N,G,z),T(N,ee,z)}if(!i.spanGaps){let N=[];W&&N.push(...Ws(a,p,r,l,O,w,t)),V.gaps=N=i.gaps(n,o,r,l,N),V.clip=pl(N,f.ori,_,v,R,x)}return Q!=0&&(V.band=Q==
2?[Pn(n,o,r,l,q,-1),Pn(n,o,r,l,q,1)]:Pn(n,o,r,l,q,Q)),V})}function Gp(e){let t=ce(e.align,1),n=ce(e.ascDesc,!1),o=ce(e.alignGaps,0),r=ce(e.extend,!1);return(l,i,a,p)=>uo(l,i,(f,d,b,g,_,v,R,x,P,w,C)=>{
[a,p]=al(b,a,p);let T=f.pxRound,{left:j,width:O}=l.bbox,V=re=>T(v(re,g,w,x)),q=re=>T(R(re,_,C,P)),W=g.ori==0?Go:jo,L={stroke:new Path2D,fill:null,clip:null,band:null,gaps:null,flags:zo},E=L.stroke,Q=g.
dir*(g.ori==0?1:-1),N=q(b[Q==1?a:p]),J=V(d[Q==1?a:p]),z=J,ee=J;r&&t==-1&&(ee=j,W(E,ee,N)),W(E,J,N);for(let re=Q==1?a:p;re>=a&&re<=p;re+=Q){let M=b[re];if(M==null)continue;let K=V(d[re]),H=q(M);t==1?W(
E,K,N):W(E,z,H),W(E,K,H),N=H,z=K}let G=z;r&&t==1&&(G=j+O,W(E,G,N));let[ot,_e]=Is(l,i);if(f.fill!=null||ot!=0){let re=L.fill=new Path2D(E),M=f.fillTo(l,i,f.min,f.max,ot),K=q(M);W(re,G,K),W(re,ee,K)}if(!f.
spanGaps){let re=[];re.push(...Ws(d,b,a,p,Q,V,o));let M=f.width*me/2,K=n||t==1?M:-M,H=n||t==-1?-M:M;re.forEach(ae=>{ae[0]+=K,ae[1]+=H}),L.gaps=re=f.gaps(l,i,a,p,re),L.clip=pl(re,g.ori,x,P,w,C)}return _e!=
0&&(L.band=_e==2?[Pn(l,i,a,p,E,-1),Pn(l,i,a,p,E,1)]:Pn(l,i,a,p,E,_e)),L})}function Qa(e,t,n,o,r,l,i=we){if(e.length>1){let a=null;for(let p=0,f=1/0;p<e.length;p++)if(t[p]!==void 0){if(a!=null){let d=qe(
e[p]-e[a]);d<f&&(f=d,i=qe(n(e[p],o,r,l)-n(e[a],o,r,l)))}a=p}}return i}function jp(e){e=e||gr;let t=ce(e.size,[.6,we,1]),n=e.align||0,o=e.gap||0,r=e.radius;r=r==null?[0,0]:typeof r=="number"?[r,0]:r;let l=se(
r),i=1-t[0],a=ce(t[1],we),p=ce(t[2],1),f=ce(e.disp,gr),d=ce(e.each,_=>{}),{fill:b,stroke:g}=f;return(_,v,R,x)=>uo(_,v,(P,w,C,T,j,O,V,q,W,L,E)=>{let Q=P.pxRound,N=n,J=o*me,z=a*me,ee=p*me,G,ot;T.ori==0?
[G,ot]=l(_,v):[ot,G]=l(_,v);let _e=T.dir*(T.ori==0?1:-1),re=T.ori==0?hl:Us,M=T.ori==0?d:(F,Te,He,yo,qn,an,zn)=>{d(F,Te,He,qn,yo,zn,an)},K=ce(_.bands,Ds).find(F=>F.series[0]==v),H=K!=null?K.dir:0,ae=P.
fillTo(_,v,P.min,P.max,H),We=Q(V(ae,j,E,W)),ge,I,Ee,dt=L,De=Q(P.width*me),sn=!1,wn=null,Ut=null,Cn=null,_o=null;b!=null&&(De==0||g!=null)&&(sn=!0,wn=b.values(_,v,R,x),Ut=new Map,new Set(wn).forEach(F=>{
F!=null&&Ut.set(F,new Path2D)}),De>0&&(Cn=g.values(_,v,R,x),_o=new Map,new Set(Cn).forEach(F=>{F!=null&&_o.set(F,new Path2D)})));let{x0:go,size:er}=f;if(go!=null&&er!=null){N=1,w=go.values(_,v,R,x),go.
unit==2&&(w=w.map(He=>_.posToVal(q+He*L,T.key,!0)));let F=er.values(_,v,R,x);er.unit==2?I=F[0]*L:I=O(F[0],T,L,q)-O(0,T,L,q),dt=Qa(w,C,O,T,L,q,dt),Ee=dt-I+J}else dt=Qa(w,C,O,T,L,q,dt),Ee=dt*i+J,I=dt-Ee;
Ee<1&&(Ee=0),De>=I/2&&(De=0),Ee<5&&(Q=tu);let Cr=Ee>0,Bn=dt-Ee-(Cr?De:0);I=Q(ys(Bn,ee,z)),ge=(N==0?I/2:N==_e?0:I)-N*_e*((N==0?J/2:0)+(Cr?De/2:0));let ht={stroke:null,fill:null,clip:null,band:null,gaps:null,
flags:0},bo=sn?null:new Path2D,Sn=null;if(K!=null)Sn=_.data[K.series[1]];else{let{y0:F,y1:Te}=f;F!=null&&Te!=null&&(C=Te.values(_,v,R,x),Sn=F.values(_,v,R,x))}let Vn=G*I,te=ot*I;for(let F=_e==1?R:x;F>=
R&&F<=x;F+=_e){let Te=C[F];if(Te==null)continue;if(Sn!=null){let vt=Sn[F]??0;if(Te-vt==0)continue;We=V(vt,j,E,W)}let He=T.distr!=2||f!=null?w[F]:F,yo=O(He,T,L,q),qn=V(ce(Te,ae),j,E,W),an=Q(yo-ge),zn=Q(
wt(qn,We)),Pt=Q(rn(qn,We)),$t=zn-Pt;if(Te!=null){let vt=Te<0?te:Vn,Jt=Te<0?Vn:te;sn?(De>0&&Cn[F]!=null&&re(_o.get(Cn[F]),an,Pt+At(De/2),I,wt(0,$t-De),vt,Jt),wn[F]!=null&&re(Ut.get(wn[F]),an,Pt+At(De/2),
I,wt(0,$t-De),vt,Jt)):re(bo,an,Pt+At(De/2),I,wt(0,$t-De),vt,Jt),M(_,v,F,an-De/2,Pt,I+De,$t)}}return De>0?ht.stroke=sn?_o:bo:sn||(ht._fill=P.width==0?P._fill:P._stroke??P._fill,ht.width=0),ht.fill=sn?Ut:
bo,ht})}function Kp(e,t){let n=ce(t?.alignGaps,0);return(o,r,l,i)=>uo(o,r,(a,p,f,d,b,g,_,v,R,x,P)=>{[l,i]=al(f,l,i);let w=a.pxRound,C=G=>w(g(G,d,x,v)),T=G=>w(_(G,b,P,R)),j,O,V;d.ori==0?(j=ml,V=Go,O=Cu):
(j=dl,V=jo,O=Eu);let q=d.dir*(d.ori==0?1:-1),W=C(p[q==1?l:i]),L=W,E=[],Q=[];for(let G=q==1?l:i;G>=l&&G<=i;G+=q)if(f[G]!=null){let _e=p[G],re=C(_e);E.push(L=re),Q.push(T(f[G]))}let N={stroke:e(E,Q,j,V,
O,w),fill:null,clip:null,band:null,gaps:null,flags:zo},J=N.stroke,[z,ee]=Is(o,r);if(a.fill!=null||z!=0){let G=N.fill=new Path2D(J),ot=a.fillTo(o,r,a.min,a.max,z),_e=T(ot);V(G,L,_e),V(G,W,_e)}if(!a.spanGaps){
let G=[];G.push(...Ws(p,f,l,i,q,C,n)),N.gaps=G=a.gaps(o,r,l,i,G),N.clip=pl(G,d.ori,v,R,x,P)}return ee!=0&&(N.band=ee==2?[Pn(o,r,l,i,J,-1),Pn(o,r,l,i,J,1)]:Pn(o,r,l,i,J,ee)),N})}function Yp(e){return Kp(
Jp,e)}function Jp(e,t,n,o,r,l){let i=e.length;if(i<2)return null;let a=new Path2D;if(n(a,e[0],t[0]),i==2)o(a,e[1],t[1]);else{let p=Array(i),f=Array(i-1),d=Array(i-1),b=Array(i-1);for(let g=0;g<i-1;g++)
d[g]=t[g+1]-t[g],b[g]=e[g+1]-e[g],f[g]=d[g]/b[g];p[0]=f[0];for(let g=1;g<i-1;g++)f[g]===0||f[g-1]===0||f[g-1]>0!=f[g]>0?p[g]=0:(p[g]=3*(b[g-1]+b[g])/((2*b[g]+b[g-1])/f[g-1]+(b[g]+2*b[g-1])/f[g]),isFinite(
p[g])||(p[g]=0));p[i-1]=f[i-2];for(let g=0;g<i-1;g++)r(a,e[g]+b[g]/3,t[g]+p[g]*b[g]/3,e[g+1]-b[g]/3,t[g+1]-p[g+1]*b[g]/3,e[g+1],t[g+1])}return a}var Ts=new Set;function Ga(){for(let e of Ts)e.syncRect(
!0)}Qo&&(io(Df,Ho,Ga),io(Af,Ho,Ga,!0),io(ll,Ho,()=>{tt.pxRatio=me}));var Zp=Au(),Xp=Lu();function ja(e,t,n,o){return(o?[e[0],e[1]].concat(e.slice(2)):[e[0]].concat(e.slice(1))).map((l,i)=>Rs(l,i,t,n))}
function em(e,t){return e.map((n,o)=>o==0?{}:$e({},t,n))}function Rs(e,t,n,o){return $e({},t==0?n:o,e)}function Mu(e,t,n){return t==null?Vo:[t,n]}var tm=Mu;function nm(e,t,n){return t==null?Vo:sl(t,n,
Es,!0)}function Nu(e,t,n,o){return t==null?Vo:ul(t,n,e.scales[o].log,!1)}var om=Nu;function Ou(e,t,n,o){return t==null?Vo:Cs(t,n,e.scales[o].log,!1)}var rm=Ou;function lm(e,t,n,o,r){let l=wt(Pa(e),Pa(
t)),i=t-e,a=on(r/o*i,n);do{let p=n[a],f=o*p/i;if(f>=r&&l+(p<5?$n.get(p):0)<=17)return[p,f]}while(++a<n.length);return[0,0]}function Ka(e){let t,n;return e=e.replace(/(\d+)px/,(o,r)=>(t=Ve((n=+r)*me))+
"px"),[e,t,n]}function sm(e){e.show&&[e.font,e.labelFont].forEach(t=>{let n=Se(t[2]*me,1);t[0]=t[0].replace(/[0-9.]+px/,n+"px"),t[1]=n})}function tt(e,t,n){let o={mode:ce(e.mode,1)},r=o.mode;function l(s,u,m,h){
let y=u.valToPct(s);return h+m*(u.dir==-1?1-y:y)}function i(s,u,m,h){let y=u.valToPct(s);return h+m*(u.dir==-1?y:1-y)}function a(s,u,m,h){return u.ori==0?l(s,u,m,h):i(s,u,m,h)}o.valToPosH=l,o.valToPosV=
i;let p=!1;o.status=0;let f=o.root=zt(mf);if(e.id!=null&&(f.id=e.id),Dt(f,e.class),e.title){let s=zt(_f,f);s.textContent=e.title}let d=nn("canvas"),b=o.ctx=d.getContext("2d"),g=zt(gf,f);io("click",g,s=>{
s.target===v&&(ke!=Lo||Le!=Do)&&lt.click(o,s)},!0);let _=o.under=zt(bf,g);g.appendChild(d);let v=o.over=zt(yf,g);e=qo(e);let R=+ce(e.pxAlign,1),x=za(R);(e.plugins||[]).forEach(s=>{s.opts&&(e=s.opts(o,
e)||e)});let P=e.ms||.001,w=o.series=r==1?ja(e.series||[],Ua,Va,!1):em(e.series||[null],Ba),C=o.axes=ja(e.axes||[],Wa,Fa,!0),T=o.scales={},j=o.bands=e.bands||[];j.forEach(s=>{s.fill=se(s.fill||null),s.
dir=ce(s.dir,-1)});let O=r==2?w[1].facets[0].scale:w[0].scale,V={axes:Ic,series:Dc},q=(e.drawOrder||["axes","series"]).map(s=>V[s]);function W(s){let u=s.distr==3?m=>kn(m>0?m:s.clamp(o,m,s.min,s.max,s.
key)):s.distr==4?m=>fs(m,s.asinh):s.distr==100?m=>s.fwd(m):m=>m;return m=>{let h=u(m),{_min:y,_max:S}=s,k=S-y;return(h-y)/k}}function L(s){let u=T[s];if(u==null){let m=(e.scales||gr)[s]||gr;if(m.from!=
null){L(m.from);let h=$e({},T[m.from],m,{key:s});h.valToPct=W(h),T[s]=h}else{u=T[s]=$e({},s==O?Tu:Bp,m),u.key=s;let h=u.time,y=u.range,S=Un(y);if((s!=O||r==2&&!h)&&(S&&(y[0]==null||y[1]==null)&&(y={min:y[0]==
null?Ta:{mode:1,hard:y[0],soft:y[0]},max:y[1]==null?Ta:{mode:1,hard:y[1],soft:y[1]}},S=!1),!S&&fl(y))){let k=y;y=(D,A,U)=>A==null?Vo:sl(A,U,k)}u.range=se(y||(h?tm:s==O?u.distr==3?om:u.distr==4?rm:Mu:u.
distr==3?Nu:u.distr==4?Ou:nm)),u.auto=se(S?!1:u.auto),u.clamp=se(u.clamp||Hp),u._min=u._max=null,u.valToPct=W(u)}}}L("x"),L("y"),r==1&&w.forEach(s=>{L(s.scale)}),C.forEach(s=>{L(s.scale)});for(let s in e.
scales)L(s);let E=T[O],Q=E.distr,N,J;E.ori==0?(Dt(f,df),N=l,J=i):(Dt(f,hf),N=i,J=l);let z={};for(let s in T){let u=T[s];(u.min!=null||u.max!=null)&&(z[s]={min:u.min,max:u.max},u.min=u.max=null)}let ee=e.
tzDate||(s=>new Date(Ve(s/P))),G=e.fmtDate||As,ot=P==1?dp(ee):gp(ee),_e=Na(ee,Ma(P==1?mp:_p,G)),re=Ia(ee,Oa(yp,G)),M=[],K=o.legend=$e({},vp,e.legend),H=o.cursor=$e({},Cp,{drag:{y:r==2}},e.cursor),ae=K.
show,We=H.show,ge=K.markers;K.idxs=M,ge.width=se(ge.width),ge.dash=se(ge.dash),ge.stroke=se(ge.stroke),ge.fill=se(ge.fill);let I,Ee,dt,De=[],sn=[],wn,Ut=!1,Cn={};if(K.live){let s=w[1]?w[1].values:null;
Ut=s!=null,wn=Ut?s(o,1,0):{_:0};for(let u in wn)Cn[u]=Ps}if(ae)if(I=nn("table",kf,f),dt=nn("tbody",null,I),K.mount(o,I),Ut){Ee=nn("thead",null,I,dt);let s=nn("tr",null,Ee);nn("th",null,s);for(var _o in wn)
nn("th",ca,s).textContent=_o}else Dt(I,xf),K.live&&Dt(I,Pf);let go={show:!0},er={show:!1};function Cr(s,u){if(u==0&&(Ut||!K.live||r==2))return Vo;let m=[],h=nn("tr",Cf,dt,dt.childNodes[u]);Dt(h,s.class),
s.show||Dt(h,so);let y=nn("th",null,h);if(ge.show){let D=zt(Ef,y);if(u>0){let A=ge.width(o,u);A&&(D.style.border=A+"px "+ge.dash(o,u)+" "+ge.stroke(o,u)),D.style.background=ge.fill(o,u)}}let S=zt(ca,y);
s.label instanceof HTMLElement?S.appendChild(s.label):S.textContent=s.label,u>0&&(ge.show||(S.style.color=s.width>0?ge.stroke(o,u):ge.fill(o,u)),ht("click",y,D=>{if(H._lock)return;Gn(D);let A=w.indexOf(
s);if((D.ctrlKey||D.metaKey)!=K.isolate){let U=w.some(($,B)=>B>0&&B!=A&&$.show);w.forEach(($,B)=>{B>0&&cn(B,U?B==A?go:er:go,!0,Ue.setSeries)})}else cn(A,{show:!s.show},!0,Ue.setSeries)},!1),So&&ht(da,
y,D=>{H._lock||(Gn(D),cn(w.indexOf(s),Mo,!0,Ue.setSeries))},!1));for(var k in wn){let D=nn("td",Lf,h);D.textContent="--",m.push(D)}return[h,m]}let Bn=new Map;function ht(s,u,m,h=!0){let y=Bn.get(u)||{},
S=H.bind[s](o,u,m,h);S&&(io(s,u,y[s]=S),Bn.set(u,y))}function bo(s,u,m){let h=Bn.get(u)||{};for(let y in h)(s==null||y==s)&&(bs(y,u,h[y]),delete h[y]);s==null&&Bn.delete(u)}let Sn=0,Vn=0,te=0,F=0,Te=0,
He=0,yo=Te,qn=He,an=te,zn=F,Pt=0,$t=0,vt=0,Jt=0;o.bbox={};let Rl=!1,Er=!1,wo=!1,Qn=!1,Lr=!1,Ft=!1;function kl(s,u,m){(m||s!=o.width||u!=o.height)&&Xs(s,u),Po(!1),wo=!0,Er=!0,xo()}function Xs(s,u){o.width=
Sn=te=s,o.height=Vn=F=u,Te=He=0,Rc(),kc();let m=o.bbox;Pt=m.left=ro(Te*me,.5),$t=m.top=ro(He*me,.5),vt=m.width=ro(te*me,.5),Jt=m.height=ro(F*me,.5)}let Sc=3;function vc(){let s=!1,u=0;for(;!s;){u++;let m=Nc(
u),h=Oc(u);s=u==Sc||m&&h,s||(Xs(o.width,o.height),Er=!0)}}function Tc({width:s,height:u}){kl(s,u)}o.setSize=Tc;function Rc(){let s=!1,u=!1,m=!1,h=!1;C.forEach((y,S)=>{if(y.show&&y._show){let{side:k,_size:D}=y,
A=k%2,U=y.label!=null?y.labelSize:0,$=D+U;$>0&&(A?(te-=$,k==3?(Te+=$,h=!0):m=!0):(F-=$,k==0?(He+=$,s=!0):u=!0))}}),jn[0]=s,jn[1]=m,jn[2]=u,jn[3]=h,te-=En[1]+En[3],Te+=En[3],F-=En[2]+En[0],He+=En[0]}function kc(){
let s=Te+te,u=He+F,m=Te,h=He;function y(S,k){switch(S){case 1:return s+=k,s-k;case 2:return u+=k,u-k;case 3:return m-=k,m+k;case 0:return h-=k,h+k}}C.forEach((S,k)=>{if(S.show&&S._show){let D=S.side;S.
_pos=y(D,S._size),S.label!=null&&(S._lpos=y(D,S.labelSize))}})}if(H.dataIdx==null){let s=H.hover,u=s.skip=new Set(s.skip??[]);u.add(void 0);let m=s.prox=se(s.prox),h=s.bias??=0;H.dataIdx=(y,S,k,D)=>{if(S==
0)return k;let A=k,U=m(y,S,k,D)??we,$=U>=0&&U<we,B=E.ori==0?te:F,X=H.left,fe=t[0],ue=t[S];if(u.has(ue[k])){A=null;let oe=null,Z=null,Y;if(h==0||h==-1)for(Y=k;oe==null&&Y-- >0;)u.has(ue[Y])||(oe=Y);if(h==
0||h==1)for(Y=k;Z==null&&Y++<ue.length;)u.has(ue[Y])||(Z=Y);if(oe!=null||Z!=null)if($){let xe=oe==null?-1/0:N(fe[oe],E,B,0),Ae=Z==null?1/0:N(fe[Z],E,B,0),Ye=X-xe,be=Ae-X;Ye<=be?Ye<=U&&(A=oe):be<=U&&(A=
Z)}else A=Z==null?oe:oe==null?Z:k-oe<=Z-k?oe:Z}else $&&qe(X-N(fe[k],E,B,0))>U&&(A=null);return A}}let Gn=s=>{H.event=s};H.idxs=M,H._lock=!1;let ft=H.points;ft.show=se(ft.show),ft.size=se(ft.size),ft.stroke=
se(ft.stroke),ft.width=se(ft.width),ft.fill=se(ft.fill);let un=o.focus=$e({},e.focus||{alpha:.3},H.focus),So=un.prox>=0,vo=So&&ft.one,Ht=[],To=[],Ro=[];function ei(s,u){let m=ft.show(o,u);if(m instanceof
HTMLElement)return Dt(m,Rf),Dt(m,s.class),_n(m,-10,-10,te,F),v.insertBefore(m,Ht[u]),m}function ti(s,u){if(r==1||u>0){let m=r==1&&T[s.scale].time,h=s.value;s.value=m?Ea(h)?Ia(ee,Oa(h,G)):h||re:h||Up,s.
label=s.label||(m?Lp:Ep)}if(vo||u>0){s.width=s.width==null?1:s.width,s.paths=s.paths||Zp||Bf,s.fillTo=se(s.fillTo||Vp),s.pxAlign=+ce(s.pxAlign,R),s.pxRound=za(s.pxAlign),s.stroke=se(s.stroke||null),s.
fill=se(s.fill||null),s._stroke=s._fill=s._paths=s._focus=null;let m=$p(wt(1,s.width),1),h=s.points=$e({},{size:m,width:wt(1,m*.2),stroke:s.stroke,space:m*2,paths:Xp,_stroke:null,_fill:null},s.points);
h.show=se(h.show),h.filter=se(h.filter),h.fill=se(h.fill),h.stroke=se(h.stroke),h.paths=se(h.paths),h.pxAlign=s.pxAlign}if(ae){let m=Cr(s,u);De.splice(u,0,m[0]),sn.splice(u,0,m[1]),K.values.push(null)}
if(We){M.splice(u,0,null);let m=null;vo?u==0&&(m=ei(s,u)):u>0&&(m=ei(s,u)),Ht.splice(u,0,m),To.splice(u,0,0),Ro.splice(u,0,0)}Ke("addSeries",u)}function Pc(s,u){u=u??w.length,s=r==1?Rs(s,u,Ua,Va):Rs(s,
u,{},Ba),w.splice(u,0,s),ti(w[u],u)}o.addSeries=Pc;function xc(s){if(w.splice(s,1),ae){K.values.splice(s,1),sn.splice(s,1);let u=De.splice(s,1)[0];bo(null,u.firstChild),u.remove()}We&&(M.splice(s,1),Ht.
splice(s,1)[0].remove(),To.splice(s,1),Ro.splice(s,1)),Ke("delSeries",s)}o.delSeries=xc;let jn=[!1,!1,!1,!1];function Cc(s,u){if(s._show=s.show,s.show){let m=s.side%2,h=T[s.scale];h==null&&(s.scale=m?
w[1].scale:O,h=T[s.scale]);let y=h.time;s.size=se(s.size),s.space=se(s.space),s.rotate=se(s.rotate),Un(s.incrs)&&s.incrs.forEach(k=>{!$n.has(k)&&$n.set(k,ru(k))}),s.incrs=se(s.incrs||(h.distr==2?cp:y?
P==1?pp:hp:lo)),s.splits=se(s.splits||(y&&h.distr==1?ot:h.distr==3?ws:h.distr==4?Mp:Ap)),s.stroke=se(s.stroke),s.grid.stroke=se(s.grid.stroke),s.ticks.stroke=se(s.ticks.stroke),s.border.stroke=se(s.border.
stroke);let S=s.values;s.values=Un(S)&&!Un(S[0])?se(S):y?Un(S)?Na(ee,Ma(S,G)):Ea(S)?bp(ee,S):S||_e:S||Dp,s.filter=se(s.filter||(h.distr>=3&&h.log==10?Ip:h.distr==3&&h.log==2?Wp:nu)),s.font=Ka(s.font),
s.labelFont=Ka(s.labelFont),s._size=s.size(o,null,u,0),s._space=s._rotate=s._incrs=s._found=s._splits=s._values=null,s._size>0&&(jn[u]=!0,s._el=zt(wf,g))}}function tr(s,u,m,h){let[y,S,k,D]=m,A=u%2,U=0;
return A==0&&(D||S)&&(U=u==0&&!y||u==2&&!k?Ve(Wa.size/3):0),A==1&&(y||k)&&(U=u==1&&!S||u==3&&!D?Ve(Fa.size/2):0),U}let ni=o.padding=(e.padding||[tr,tr,tr,tr]).map(s=>se(ce(s,tr))),En=o._padding=ni.map(
(s,u)=>s(o,u,jn,0)),rt,ze=null,Qe=null,Dr=r==1?w[0].idxs:null,Zt=null,nr=!1;function oi(s,u){if(t=s??[],o.data=o._data=t,r==2){rt=0;for(let m=1;m<w.length;m++)rt+=t[m][0].length}else{t.length==0&&(o.data=
o._data=t=[[]]),Zt=t[0],rt=Zt.length;let m=t;if(Q==2){m=t.slice();let h=m[0]=Array(rt);for(let y=0;y<rt;y++)h[y]=y}o._data=t=m}if(Po(!0),Ke("setData"),Q==2&&(wo=!0),u!==!1){let m=E;m.auto(o,nr)?Pl():Dn(
O,m.min,m.max),Qn=Qn||H.left>=0,Ft=!0,xo()}}o.setData=oi;function Pl(){nr=!0;let s,u;r==1&&(rt>0?(ze=Dr[0]=0,Qe=Dr[1]=rt-1,s=t[0][ze],u=t[0][Qe],Q==2?(s=ze,u=Qe):s==u&&(Q==3?[s,u]=ul(s,s,E.log,!1):Q==
4?[s,u]=Cs(s,s,E.log,!1):E.time?u=s+Ve(86400/P):[s,u]=sl(s,u,Es,!0))):(ze=Dr[0]=s=null,Qe=Dr[1]=u=null)),Dn(O,s,u)}let Ar,ko,xl,Cl,El,Ll,Dl,Al,Ml,Tt;function ri(s,u,m,h,y,S){s??=pa,m??=Ds,h??="butt",y??=
pa,S??="round",s!=Ar&&(b.strokeStyle=Ar=s),y!=ko&&(b.fillStyle=ko=y),u!=xl&&(b.lineWidth=xl=u),S!=El&&(b.lineJoin=El=S),h!=Ll&&(b.lineCap=Ll=h),m!=Cl&&b.setLineDash(Cl=m)}function li(s,u,m,h){u!=ko&&(b.
fillStyle=ko=u),s!=Dl&&(b.font=Dl=s),m!=Al&&(b.textAlign=Al=m),h!=Ml&&(b.textBaseline=Ml=h)}function Nl(s,u,m,h,y=0){if(h.length>0&&s.auto(o,nr)&&(u==null||u.min==null)){let S=ce(ze,0),k=ce(Qe,h.length-
1),D=m.min==null?If(h,S,k,y,s.distr==3):[m.min,m.max];s.min=rn(s.min,m.min=D[0]),s.max=wt(s.max,m.max=D[1])}}let si={min:null,max:null};function Ec(){for(let h in T){let y=T[h];z[h]==null&&(y.min==null||
z[O]!=null&&y.auto(o,nr))&&(z[h]=si)}for(let h in T){let y=T[h];z[h]==null&&y.from!=null&&z[y.from]!=null&&(z[h]=si)}z[O]!=null&&Po(!0);let s={};for(let h in z){let y=z[h];if(y!=null){let S=s[h]=qo(T[h],
zf);if(y.min!=null)$e(S,y);else if(h!=O||r==2)if(rt==0&&S.from==null){let k=S.range(o,null,null,h);S.min=k[0],S.max=k[1]}else S.min=we,S.max=-we}}if(rt>0){w.forEach((h,y)=>{if(r==1){let S=h.scale,k=z[S];
if(k==null)return;let D=s[S];if(y==0){let A=D.range(o,D.min,D.max,S);D.min=A[0],D.max=A[1],ze=on(D.min,t[0]),Qe=on(D.max,t[0]),Qe-ze>1&&(t[0][ze]<D.min&&ze++,t[0][Qe]>D.max&&Qe--),h.min=Zt[ze],h.max=Zt[Qe]}else
h.show&&h.auto&&Nl(D,k,h,t[y],h.sorted);h.idxs[0]=ze,h.idxs[1]=Qe}else if(y>0&&h.show&&h.auto){let[S,k]=h.facets,D=S.scale,A=k.scale,[U,$]=t[y],B=s[D],X=s[A];B!=null&&Nl(B,z[D],S,U,S.sorted),X!=null&&
Nl(X,z[A],k,$,k.sorted),h.min=k.min,h.max=k.max}});for(let h in s){let y=s[h],S=z[h];if(y.from==null&&(S==null||S.min==null)){let k=y.range(o,y.min==we?null:y.min,y.max==-we?null:y.max,h);y.min=k[0],y.
max=k[1]}}}for(let h in s){let y=s[h];if(y.from!=null){let S=s[y.from];if(S.min==null)y.min=y.max=null;else{let k=y.range(o,S.min,S.max,h);y.min=k[0],y.max=k[1]}}}let u={},m=!1;for(let h in s){let y=s[h],
S=T[h];if(S.min!=y.min||S.max!=y.max){S.min=y.min,S.max=y.max;let k=S.distr;S._min=k==3?kn(S.min):k==4?fs(S.min,S.asinh):k==100?S.fwd(S.min):S.min,S._max=k==3?kn(S.max):k==4?fs(S.max,S.asinh):k==100?S.
fwd(S.max):S.max,u[h]=m=!0}}if(m){w.forEach((h,y)=>{r==2?y>0&&u.y&&(h._paths=null):u[h.scale]&&(h._paths=null)});for(let h in u)wo=!0,Ke("setScale",h);We&&H.left>=0&&(Qn=Ft=!0)}for(let h in z)z[h]=null}
function Lc(s){let u=ys(ze-1,0,rt-1),m=ys(Qe+1,0,rt-1);for(;s[u]==null&&u>0;)u--;for(;s[m]==null&&m<rt-1;)m++;return[u,m]}function Dc(){if(rt>0){let s=w.some(u=>u._focus)&&Tt!=un.alpha;s&&(b.globalAlpha=
Tt=un.alpha),w.forEach((u,m)=>{if(m>0&&u.show&&(ii(m,!1),ii(m,!0),u._paths==null)){let h=Tt;Tt!=u.alpha&&(b.globalAlpha=Tt=u.alpha);let y=r==2?[0,t[m][0].length-1]:Lc(t[m]);u._paths=u.paths(o,m,y[0],y[1]),
Tt!=h&&(b.globalAlpha=Tt=h)}}),w.forEach((u,m)=>{if(m>0&&u.show){let h=Tt;Tt!=u.alpha&&(b.globalAlpha=Tt=u.alpha),u._paths!=null&&ai(m,!1);{let y=u._paths!=null?u._paths.gaps:null,S=u.points.show(o,m,
ze,Qe,y),k=u.points.filter(o,m,S,y);(S||k)&&(u.points._paths=u.points.paths(o,m,ze,Qe,k),ai(m,!0))}Tt!=h&&(b.globalAlpha=Tt=h),Ke("drawSeries",m)}}),s&&(b.globalAlpha=Tt=1)}}function ii(s,u){let m=u?w[s].
points:w[s];m._stroke=m.stroke(o,s),m._fill=m.fill(o,s)}function ai(s,u){let m=u?w[s].points:w[s],{stroke:h,fill:y,clip:S,flags:k,_stroke:D=m._stroke,_fill:A=m._fill,_width:U=m.width}=m._paths;U=Se(U*
me,3);let $=null,B=U%2/2;u&&A==null&&(A=U>0?"#fff":D);let X=m.pxAlign==1&&B>0;if(X&&b.translate(B,B),!u){let fe=Pt-U/2,ue=$t-U/2,oe=vt+U,Z=Jt+U;$=new Path2D,$.rect(fe,ue,oe,Z)}u?Ol(D,U,m.dash,m.cap,A,
h,y,k,S):Ac(s,D,U,m.dash,m.cap,A,h,y,k,$,S),X&&b.translate(-B,-B)}function Ac(s,u,m,h,y,S,k,D,A,U,$){let B=!1;A!=0&&j.forEach((X,fe)=>{if(X.series[0]==s){let ue=w[X.series[1]],oe=t[X.series[1]],Z=(ue.
_paths||gr).band;Un(Z)&&(Z=X.dir==1?Z[0]:Z[1]);let Y,xe=null;ue.show&&Z&&Uf(oe,ze,Qe)?(xe=X.fill(o,fe)||S,Y=ue._paths.clip):Z=null,Ol(u,m,h,y,xe,k,D,A,U,$,Y,Z),B=!0}}),B||Ol(u,m,h,y,S,k,D,A,U,$)}let ui=zo|
vs;function Ol(s,u,m,h,y,S,k,D,A,U,$,B){ri(s,u,m,h,y),(A||U||B)&&(b.save(),A&&b.clip(A),U&&b.clip(U)),B?(D&ui)==ui?(b.clip(B),$&&b.clip($),Nr(y,k),Mr(s,S,u)):D&vs?(Nr(y,k),b.clip(B),Mr(s,S,u)):D&zo&&(b.
save(),b.clip(B),$&&b.clip($),Nr(y,k),b.restore(),Mr(s,S,u)):(Nr(y,k),Mr(s,S,u)),(A||U||B)&&b.restore()}function Mr(s,u,m){m>0&&(u instanceof Map?u.forEach((h,y)=>{b.strokeStyle=Ar=y,b.stroke(h)}):u!=
null&&s&&b.stroke(u))}function Nr(s,u){u instanceof Map?u.forEach((m,h)=>{b.fillStyle=ko=h,b.fill(m)}):u!=null&&s&&b.fill(u)}function Mc(s,u,m,h){let y=C[s],S;if(h<=0)S=[0,0];else{let k=y._space=y.space(
o,s,u,m,h),D=y._incrs=y.incrs(o,s,u,m,h,k);S=lm(u,m,D,h,k)}return y._found=S}function Il(s,u,m,h,y,S,k,D,A,U){let $=k%2/2;R==1&&b.translate($,$),ri(D,k,A,U,D),b.beginPath();let B,X,fe,ue,oe=y+(h==0||h==
3?-S:S);m==0?(X=y,ue=oe):(B=y,fe=oe);for(let Z=0;Z<s.length;Z++)u[Z]!=null&&(m==0?B=fe=s[Z]:X=ue=s[Z],b.moveTo(B,X),b.lineTo(fe,ue));b.stroke(),R==1&&b.translate(-$,-$)}function Nc(s){let u=!0;return C.
forEach((m,h)=>{if(!m.show)return;let y=T[m.scale];if(y.min==null){m._show&&(u=!1,m._show=!1,Po(!1));return}else m._show||(u=!1,m._show=!0,Po(!1));let S=m.side,k=S%2,{min:D,max:A}=y,[U,$]=Mc(h,D,A,k==
0?te:F);if($==0)return;let B=y.distr==2,X=m._splits=m.splits(o,h,D,A,U,$,B),fe=y.distr==2?X.map(Y=>Zt[Y]):X,ue=y.distr==2?Zt[X[1]]-Zt[X[0]]:U,oe=m._values=m.values(o,m.filter(o,fe,h,$,ue),h,$,ue);m._rotate=
S==2?m.rotate(o,oe,h,$):0;let Z=m._size;m._size=Qt(m.size(o,oe,h,s)),Z!=null&&m._size!=Z&&(u=!1)}),u}function Oc(s){let u=!0;return ni.forEach((m,h)=>{let y=m(o,h,jn,s);y!=En[h]&&(u=!1),En[h]=y}),u}function Ic(){
for(let s=0;s<C.length;s++){let u=C[s];if(!u.show||!u._show)continue;let m=u.side,h=m%2,y,S,k=u.stroke(o,s),D=m==0||m==3?-1:1,[A,U]=u._found;if(u.label!=null){let gt=u.labelGap*D,Et=Ve((u._lpos+gt)*me);
li(u.labelFont[0],k,"center",m==2?"top":fa),b.save(),h==1?(y=S=0,b.translate(Et,Ve($t+Jt/2)),b.rotate((m==3?-rl:rl)/2)):(y=Ve(Pt+vt/2),S=Et);let Jn=eu(u.label)?u.label(o,s,A,U):u.label;b.fillText(Jn,y,
S),b.restore()}if(U==0)continue;let $=T[u.scale],B=h==0?vt:Jt,X=h==0?Pt:$t,fe=u._splits,ue=$.distr==2?fe.map(gt=>Zt[gt]):fe,oe=$.distr==2?Zt[fe[1]]-Zt[fe[0]]:A,Z=u.ticks,Y=u.border,xe=Z.show?Z.size:0,
Ae=Ve(xe*me),Ye=Ve((u.alignTo==2?u._size-xe-u.gap:u.gap)*me),be=u._rotate*-rl/180,Me=x(u._pos*me),xt=(Ae+Ye)*D,_t=Me+xt;S=h==0?_t:0,y=h==1?_t:0;let Bt=u.font[0],Xt=u.align==1?$o:u.align==2?as:be>0?$o:
be<0?as:h==0?"center":m==3?as:$o,pn=be||h==1?"middle":m==2?"top":fa;li(Bt,k,Xt,pn);let Ct=u.font[1]*u.lineGap,Vt=fe.map(gt=>x(a(gt,$,B,X))),en=u._values;for(let gt=0;gt<en.length;gt++){let Et=en[gt];if(Et!=
null){h==0?y=Vt[gt]:S=Vt[gt],Et=""+Et;let Jn=Et.indexOf(`
`)==-1?[Et]:Et.split(/\n/gm);for(let bt=0;bt<Jn.length;bt++){let Ci=Jn[bt];be?(b.save(),b.translate(y,S+bt*Ct),b.rotate(be),b.fillText(Ci,0,0),b.restore()):b.fillText(Ci,y,S+bt*Ct)}}}Z.show&&Il(Vt,Z.filter(
o,ue,s,U,oe),h,m,Me,Ae,Se(Z.width*me,3),Z.stroke(o,s),Z.dash,Z.cap);let mn=u.grid;mn.show&&Il(Vt,mn.filter(o,ue,s,U,oe),h,h==0?2:1,h==0?$t:Pt,h==0?Jt:vt,Se(mn.width*me,3),mn.stroke(o,s),mn.dash,mn.cap),
Y.show&&Il([Me],[1],h==0?1:0,h==0?1:2,h==1?$t:Pt,h==1?Jt:vt,Se(Y.width*me,3),Y.stroke(o,s),Y.dash,Y.cap)}Ke("drawAxes")}function Po(s){w.forEach((u,m)=>{m>0&&(u._paths=null,s&&(r==1?(u.min=null,u.max=
null):u.facets.forEach(h=>{h.min=null,h.max=null})))})}let Or=!1,Wl=!1,or=[];function Wc(){Wl=!1;for(let s=0;s<or.length;s++)Ke(...or[s]);or.length=0}function xo(){Or||(Zf(ci),Or=!0)}function Uc(s,u=!1){
Or=!0,Wl=u,s(o),ci(),u&&or.length>0&&queueMicrotask(Wc)}o.batch=Uc;function ci(){if(Rl&&(Ec(),Rl=!1),wo&&(vc(),wo=!1),Er){if(Ce(_,$o,Te),Ce(_,"top",He),Ce(_,mr,te),Ce(_,dr,F),Ce(v,$o,Te),Ce(v,"top",He),
Ce(v,mr,te),Ce(v,dr,F),Ce(g,mr,Sn),Ce(g,dr,Vn),d.width=Ve(Sn*me),d.height=Ve(Vn*me),C.forEach(({_el:s,_show:u,_size:m,_pos:h,side:y})=>{if(s!=null)if(u){let S=y===3||y===0?m:0,k=y%2==1;Ce(s,k?"left":"\
top",h-S),Ce(s,k?"width":"height",m),Ce(s,k?"top":"left",k?He:Te),Ce(s,k?"height":"width",k?F:te),gs(s,so)}else Dt(s,so)}),Ar=ko=xl=El=Ll=Dl=Al=Ml=Cl=null,Tt=1,sr(!0),Te!=yo||He!=qn||te!=an||F!=zn){Po(
!1);let s=te/an,u=F/zn;if(We&&!Qn&&H.left>=0){H.left*=s,H.top*=u,Co&&_n(Co,Ve(H.left),0,te,F),Eo&&_n(Eo,0,Ve(H.top),te,F);for(let m=0;m<Ht.length;m++){let h=Ht[m];h!=null&&(To[m]*=s,Ro[m]*=u,_n(h,Qt(To[m]),
Qt(Ro[m]),te,F))}}if(Pe.show&&!Lr&&Pe.left>=0&&Pe.width>0){Pe.left*=s,Pe.width*=s,Pe.top*=u,Pe.height*=u;for(let m in Vl)Ce(Ao,m,Pe[m])}yo=Te,qn=He,an=te,zn=F}Ke("setSize"),Er=!1}Sn>0&&Vn>0&&(b.clearRect(
0,0,d.width,d.height),Ke("drawClear"),q.forEach(s=>s()),Ke("draw")),Pe.show&&Lr&&(Ir(Pe),Lr=!1),We&&Qn&&(Yn(null,!0,!1),Qn=!1),K.show&&K.live&&Ft&&(Hl(),Ft=!1),p||(p=!0,o.status=1,Ke("ready")),nr=!1,Or=
!1}o.redraw=(s,u)=>{wo=u||!1,s!==!1?Dn(O,E.min,E.max):xo()};function Ul(s,u){let m=T[s];if(m.from==null){if(rt==0){let h=m.range(o,u.min,u.max,s);u.min=h[0],u.max=h[1]}if(u.min>u.max){let h=u.min;u.min=
u.max,u.max=h}if(rt>1&&u.min!=null&&u.max!=null&&u.max-u.min<1e-16)return;s==O&&m.distr==2&&rt>0&&(u.min=on(u.min,t[0]),u.max=on(u.max,t[0]),u.min==u.max&&u.max++),z[s]=u,Rl=!0,xo()}}o.setScale=Ul;let $l,
Fl,Co,Eo,fi,pi,Lo,Do,mi,di,ke,Le,Ln=!1,lt=H.drag,Ge=lt.x,je=lt.y;We&&(H.x&&($l=zt(vf,v)),H.y&&(Fl=zt(Tf,v)),E.ori==0?(Co=$l,Eo=Fl):(Co=Fl,Eo=$l),ke=H.left,Le=H.top);let Pe=o.select=$e({show:!0,over:!0,
left:0,width:0,top:0,height:0},e.select),Ao=Pe.show?zt(Sf,Pe.over?v:_):null;function Ir(s,u){if(Pe.show){for(let m in s)Pe[m]=s[m],m in Vl&&Ce(Ao,m,s[m]);u!==!1&&Ke("setSelect")}}o.setSelect=Ir;function $c(s){
if(w[s].show)ae&&gs(De[s],so);else if(ae&&Dt(De[s],so),We){let m=vo?Ht[0]:Ht[s];m!=null&&_n(m,-10,-10,te,F)}}function Dn(s,u,m){Ul(s,{min:u,max:m})}function cn(s,u,m,h){u.focus!=null&&qc(s),u.show!=null&&
w.forEach((y,S)=>{S>0&&(s==S||s==null)&&(y.show=u.show,$c(S),r==2?(Dn(y.facets[0].scale,null,null),Dn(y.facets[1].scale,null,null)):Dn(y.scale,null,null),xo())}),m!==!1&&Ke("setSeries",s,u),h&&ir("set\
Series",o,s,u)}o.setSeries=cn;function Fc(s,u){$e(j[s],u)}function Hc(s,u){s.fill=se(s.fill||null),s.dir=ce(s.dir,-1),u=u??j.length,j.splice(u,0,s)}function Bc(s){s==null?j.length=0:j.splice(s,1)}o.addBand=
Hc,o.setBand=Fc,o.delBand=Bc;function Vc(s,u){w[s].alpha=u,We&&Ht[s]!=null&&(Ht[s].style.opacity=u),ae&&De[s]&&(De[s].style.opacity=u)}let vn,An,Kn,Mo={focus:!0};function qc(s){if(s!=Kn){let u=s==null,
m=un.alpha!=1;w.forEach((h,y)=>{if(r==1||y>0){let S=u||y==0||y==s;h._focus=u?null:S,m&&Vc(y,S?1:un.alpha)}}),Kn=s,m&&xo()}}ae&&So&&ht(ha,I,s=>{H._lock||(Gn(s),Kn!=null&&cn(null,Mo,!0,Ue.setSeries))});
function fn(s,u,m){let h=T[u];m&&(s=s/me-(h.ori==1?He:Te));let y=te;h.ori==1&&(y=F,s=y-s),h.dir==-1&&(s=y-s);let S=h._min,k=h._max,D=s/y,A=S+(k-S)*D,U=h.distr;return U==3?Bo(10,A):U==4?Ff(A,h.asinh):U==
100?h.bwd(A):A}function zc(s,u){let m=fn(s,O,u);return on(m,t[0],ze,Qe)}o.valToIdx=s=>on(s,t[0]),o.posToIdx=zc,o.posToVal=fn,o.valToPos=(s,u,m)=>T[u].ori==0?l(s,T[u],m?vt:te,m?Pt:0):i(s,T[u],m?Jt:F,m?
$t:0),o.setCursor=(s,u,m)=>{ke=s.left,Le=s.top,Yn(null,u,m)};function hi(s,u){Ce(Ao,$o,Pe.left=s),Ce(Ao,mr,Pe.width=u)}function _i(s,u){Ce(Ao,"top",Pe.top=s),Ce(Ao,dr,Pe.height=u)}let rr=E.ori==0?hi:_i,
lr=E.ori==1?hi:_i;function Qc(){if(ae&&K.live)for(let s=r==2?1:0;s<w.length;s++){if(s==0&&Ut)continue;let u=K.values[s],m=0;for(let h in u)sn[s][m++].firstChild.nodeValue=u[h]}}function Hl(s,u){if(s!=
null&&(s.idxs?s.idxs.forEach((m,h)=>{M[h]=m}):qf(s.idx)||M.fill(s.idx),K.idx=M[0]),ae&&K.live){for(let m=0;m<w.length;m++)(m>0||r==1&&!Ut)&&Gc(m,M[m]);Qc()}Ft=!1,u!==!1&&Ke("setLegend")}o.setLegend=Hl;
function Gc(s,u){let m=w[s],h=s==0&&Q==2?Zt:t[s],y;Ut?y=m.values(o,s,u)??Cn:(y=m.value(o,u==null?null:h[u],s,u),y=y==null?Cn:{_:y}),K.values[s]=y}function Yn(s,u,m){mi=ke,di=Le,[ke,Le]=H.move(o,ke,Le),
H.left=ke,H.top=Le,We&&(Co&&_n(Co,Ve(ke),0,te,F),Eo&&_n(Eo,0,Ve(Le),te,F));let h,y=ze>Qe;vn=we,An=null;let S=E.ori==0?te:F,k=E.ori==1?te:F;if(ke<0||rt==0||y){h=H.idx=null;for(let D=0;D<w.length;D++){let A=Ht[D];
A!=null&&_n(A,-10,-10,te,F)}So&&cn(null,Mo,!0,s==null&&Ue.setSeries),K.live&&(M.fill(h),Ft=!0)}else{let D,A,U;r==1&&(D=E.ori==0?ke:Le,A=fn(D,O),h=H.idx=on(A,t[0],ze,Qe),U=N(t[0][h],E,S,0));let $=-10,B=-10,
X=0,fe=0,ue=!0,oe="",Z="";for(let Y=r==2?1:0;Y<w.length;Y++){let xe=w[Y],Ae=M[Y],Ye=Ae==null?null:r==1?t[Y][Ae]:t[Y][1][Ae],be=H.dataIdx(o,Y,h,A),Me=be==null?null:r==1?t[Y][be]:t[Y][1][be];if(Ft=Ft||Me!=
Ye||be!=Ae,M[Y]=be,Y>0&&xe.show){let xt=be==null?-10:be==h?U:N(r==1?t[0][be]:t[Y][0][be],E,S,0),_t=Me==null?-10:J(Me,r==1?T[xe.scale]:T[xe.facets[1].scale],k,0);if(So&&Me!=null){let Bt=E.ori==1?ke:Le,
Xt=qe(un.dist(o,Y,be,_t,Bt));if(Xt<vn){let pn=un.bias;if(pn!=0){let Ct=fn(Bt,xe.scale),Vt=Me>=0?1:-1,en=Ct>=0?1:-1;en==Vt&&(en==1?pn==1?Me>=Ct:Me<=Ct:pn==1?Me<=Ct:Me>=Ct)&&(vn=Xt,An=Y)}else vn=Xt,An=Y}}
if(Ft||vo){let Bt,Xt;E.ori==0?(Bt=xt,Xt=_t):(Bt=_t,Xt=xt);let pn,Ct,Vt,en,mn,gt,Et=!0,Jn=ft.bbox;if(Jn!=null){Et=!1;let bt=Jn(o,Y);Vt=bt.left,en=bt.top,pn=bt.width,Ct=bt.height}else Vt=Bt,en=Xt,pn=Ct=
ft.size(o,Y);if(gt=ft.fill(o,Y),mn=ft.stroke(o,Y),vo)Y==An&&vn<=un.prox&&($=Vt,B=en,X=pn,fe=Ct,ue=Et,oe=gt,Z=mn);else{let bt=Ht[Y];bt!=null&&(To[Y]=Vt,Ro[Y]=en,va(bt,pn,Ct,Et),wa(bt,gt,mn),_n(bt,Qt(Vt),
Qt(en),te,F))}}}}if(vo){let Y=un.prox,xe=Kn==null?vn<=Y:vn>Y||An!=Kn;if(Ft||xe){let Ae=Ht[0];Ae!=null&&(To[0]=$,Ro[0]=B,va(Ae,X,fe,ue),wa(Ae,oe,Z),_n(Ae,Qt($),Qt(B),te,F))}}}if(Pe.show&&Ln)if(s!=null){
let[D,A]=Ue.scales,[U,$]=Ue.match,[B,X]=s.cursor.sync.scales,fe=s.cursor.drag;if(Ge=fe._x,je=fe._y,Ge||je){let{left:ue,top:oe,width:Z,height:Y}=s.select,xe=s.scales[B].ori,Ae=s.posToVal,Ye,be,Me,xt,_t,
Bt=D!=null&&U(D,B),Xt=A!=null&&$(A,X);Bt&&Ge?(xe==0?(Ye=ue,be=Z):(Ye=oe,be=Y),Me=T[D],xt=N(Ae(Ye,B),Me,S,0),_t=N(Ae(Ye+be,B),Me,S,0),rr(rn(xt,_t),qe(_t-xt))):rr(0,S),Xt&&je?(xe==1?(Ye=ue,be=Z):(Ye=oe,
be=Y),Me=T[A],xt=J(Ae(Ye,X),Me,k,0),_t=J(Ae(Ye+be,X),Me,k,0),lr(rn(xt,_t),qe(_t-xt))):lr(0,k)}else ql()}else{let D=qe(mi-fi),A=qe(di-pi);if(E.ori==1){let X=D;D=A,A=X}Ge=lt.x&&D>=lt.dist,je=lt.y&&A>=lt.
dist;let U=lt.uni;U!=null?Ge&&je&&(Ge=D>=U,je=A>=U,!Ge&&!je&&(A>D?je=!0:Ge=!0)):lt.x&&lt.y&&(Ge||je)&&(Ge=je=!0);let $,B;Ge&&(E.ori==0?($=Lo,B=ke):($=Do,B=Le),rr(rn($,B),qe(B-$)),je||lr(0,k)),je&&(E.ori==
1?($=Lo,B=ke):($=Do,B=Le),lr(rn($,B),qe(B-$)),Ge||rr(0,S)),!Ge&&!je&&(rr(0,0),lr(0,0))}if(lt._x=Ge,lt._y=je,s==null){if(m){if(xi!=null){let[D,A]=Ue.scales;Ue.values[0]=D!=null?fn(E.ori==0?ke:Le,D):null,
Ue.values[1]=A!=null?fn(E.ori==1?ke:Le,A):null}ir(us,o,ke,Le,te,F,h)}if(So){let D=m&&Ue.setSeries,A=un.prox;Kn==null?vn<=A&&cn(An,Mo,!0,D):vn>A?cn(null,Mo,!0,D):An!=Kn&&cn(An,Mo,!0,D)}}Ft&&(K.idx=h,Hl()),
u!==!1&&Ke("setCursor")}let Mn=null;Object.defineProperty(o,"rect",{get(){return Mn==null&&sr(!1),Mn}});function sr(s=!1){s?Mn=null:(Mn=v.getBoundingClientRect(),Ke("syncRect",Mn))}function gi(s,u,m,h,y,S,k){
H._lock||Ln&&s!=null&&s.movementX==0&&s.movementY==0||(Bl(s,u,m,h,y,S,k,!1,s!=null),s!=null?Yn(null,!0,!0):Yn(u,!0,!1))}function Bl(s,u,m,h,y,S,k,D,A){if(Mn==null&&sr(!1),Gn(s),s!=null)m=s.clientX-Mn.
left,h=s.clientY-Mn.top;else{if(m<0||h<0){ke=-10,Le=-10;return}let[U,$]=Ue.scales,B=u.cursor.sync,[X,fe]=B.values,[ue,oe]=B.scales,[Z,Y]=Ue.match,xe=u.axes[0].side%2==1,Ae=E.ori==0?te:F,Ye=E.ori==1?te:
F,be=xe?S:y,Me=xe?y:S,xt=xe?h:m,_t=xe?m:h;if(ue!=null?m=Z(U,ue)?a(X,T[U],Ae,0):-10:m=Ae*(xt/be),oe!=null?h=Y($,oe)?a(fe,T[$],Ye,0):-10:h=Ye*(_t/Me),E.ori==1){let Bt=m;m=h,h=Bt}}A&&(u==null||u.cursor.event.
type==us)&&((m<=1||m>=te-1)&&(m=ro(m,te)),(h<=1||h>=F-1)&&(h=ro(h,F))),D?(fi=m,pi=h,[Lo,Do]=H.move(o,m,h)):(ke=m,Le=h)}let Vl={width:0,height:0,left:0,top:0};function ql(){Ir(Vl,!1)}let bi,yi,wi,Si;function vi(s,u,m,h,y,S,k){
Ln=!0,Ge=je=lt._x=lt._y=!1,Bl(s,u,m,h,y,S,k,!0,!1),s!=null&&(ht(cs,hs,Ti,!1),ir(ma,o,Lo,Do,te,F,null));let{left:D,top:A,width:U,height:$}=Pe;bi=D,yi=A,wi=U,Si=$}function Ti(s,u,m,h,y,S,k){Ln=lt._x=lt.
_y=!1,Bl(s,u,m,h,y,S,k,!1,!0);let{left:D,top:A,width:U,height:$}=Pe,B=U>0||$>0,X=bi!=D||yi!=A||wi!=U||Si!=$;if(B&&X&&Ir(Pe),lt.setScale&&B&&X){let fe=D,ue=U,oe=A,Z=$;if(E.ori==1&&(fe=A,ue=$,oe=D,Z=U),
Ge&&Dn(O,fn(fe,O),fn(fe+ue,O)),je)for(let Y in T){let xe=T[Y];Y!=O&&xe.from==null&&xe.min!=we&&Dn(Y,fn(oe+Z,Y),fn(oe,Y))}ql()}else H.lock&&(H._lock=!H._lock,Yn(u,!0,s!=null));s!=null&&(bo(cs,hs),ir(cs,
o,ke,Le,te,F,null))}function jc(s,u,m,h,y,S,k){if(H._lock)return;Gn(s);let D=Ln;if(Ln){let A=!0,U=!0,$=10,B,X;E.ori==0?(B=Ge,X=je):(B=je,X=Ge),B&&X&&(A=ke<=$||ke>=te-$,U=Le<=$||Le>=F-$),B&&A&&(ke=ke<Lo?
0:te),X&&U&&(Le=Le<Do?0:F),Yn(null,!0,!0),Ln=!1}ke=-10,Le=-10,M.fill(null),Yn(null,!0,!0),D&&(Ln=D)}function Ri(s,u,m,h,y,S,k){H._lock||(Gn(s),Pl(),ql(),s!=null&&ir(_a,o,ke,Le,te,F,null))}function ki(){
C.forEach(sm),kl(o.width,o.height,!0)}io(ll,Ho,ki);let No={};No.mousedown=vi,No.mousemove=gi,No.mouseup=Ti,No.dblclick=Ri,No.setSeries=(s,u,m,h)=>{let y=Ue.match[2];m=y(o,u,m),m!=-1&&cn(m,h,!0,!1)},We&&
(ht(ma,v,vi),ht(us,v,gi),ht(da,v,s=>{Gn(s),sr(!1)}),ht(ha,v,jc),ht(_a,v,Ri),Ts.add(o),o.syncRect=sr);let Wr=o.hooks=e.hooks||{};function Ke(s,u,m){Wl?or.push([s,u,m]):s in Wr&&Wr[s].forEach(h=>{h.call(
null,o,u,m)})}(e.plugins||[]).forEach(s=>{for(let u in s.hooks)Wr[u]=(Wr[u]||[]).concat(s.hooks[u])});let Pi=(s,u,m)=>m,Ue=$e({key:null,setSeries:!1,filters:{pub:xa,sub:xa},scales:[O,w[1]?w[1].scale:null],
match:[Ca,Ca,Pi],values:[null,null]},H.sync);Ue.match.length==2&&Ue.match.push(Pi),H.sync=Ue;let xi=Ue.key,zl=Ru(xi);function ir(s,u,m,h,y,S,k){Ue.filters.pub(s,u,m,h,y,S,k)&&zl.pub(s,u,m,h,y,S,k)}zl.
sub(o);function Kc(s,u,m,h,y,S,k){Ue.filters.sub(s,u,m,h,y,S,k)&&No[s](null,u,m,h,y,S,k)}o.pub=Kc;function Yc(){zl.unsub(o),Ts.delete(o),Bn.clear(),bs(ll,Ho,ki),f.remove(),I?.remove(),Ke("destroy")}o.
destroy=Yc;function Ql(){Ke("init",e,t),oi(t||e.data,!1),z[O]?Ul(O,z[O]):Pl(),Lr=Pe.show&&(Pe.width>0||Pe.height>0),Qn=Ft=!0,kl(e.width,e.height)}return w.forEach(ti),C.forEach(Cc),n?n instanceof HTMLElement?
(n.appendChild(f),Ql()):n(o,Ql):Ql(),o}tt.assign=$e;tt.fmtNum=Ls;tt.rangeNum=sl;tt.rangeLog=ul;tt.rangeAsinh=Cs;tt.orient=uo;tt.pxRatio=me;tt.join=Jf;tt.fmtDate=As,tt.tzDate=ap;tt.sync=Ru;{tt.addGap=qp,
tt.clipGaps=pl;let e=tt.paths={points:Lu};e.linear=Au,e.stepped=Gp,e.bars=jp,e.spline=Yp}var Ko={top:10,right:16,bottom:26,left:72},im="11px system-ui, sans-serif",am=48,um=new Intl.DateTimeFormat("en-GB",{day:"numeric",month:"short",timeZone:"UTC"});function cm(e,t){let n=On(e,t);return n.
endsWith("T00:00:00")?um.format(Date.parse(`${n}Z`)):n.slice(11,16)}function fm(e){let t=[],n=(o,r)=>o===null?null:t[r]=(t[r]??0)+o;return e.map(o=>({...o,values:o.values.map(n)})).toReversed()}function Iu(e,t){
let{kind:n,boundaries:o,formatAxis:r,minAxisMax:l=0,zone:i}=t,a=getComputedStyle(e),p=P=>a.getPropertyValue(`--${P}`).trim(),f=n==="stacked"?fm(t.series):t.series,d=n!=="lines",b=o.slice(1).flatMap((P,w)=>d?
[o[w],P]:(o[w]+P)/2),g=({color:P,values:w,isDashed:C})=>{let T=p(P),j=V=>(w[V-1]??w[V+1]??null)===null,O=V=>w[V]!==null&&(j(V)||!C&&w.length<=am);return{stroke:T,width:n==="stacked"?0:1.5,dash:C?[5,4]:
void 0,fill:C||n==="lines"?void 0:n==="stacked"?T:`${T}30`,points:{show:!1,size:5,fill:T,filter:d?null:()=>[...w.keys()].filter(O)}}},_={stroke:p("muted"),font:im,ticks:{show:!1},grid:{stroke:p("grid"),
width:1}},v=(P,w,C)=>[Math.min(0,w??0),Math.max(1.08*(C??0),l)||1],R={width:e.clientWidth,height:e.clientHeight,padding:[Ko.top,Ko.right,0,0],ms:1,tzDate:P=>tt.tzDate(new Date(P),i),legend:{show:!1},cursor:{
show:!1},scales:{x:{range:[o[0],o.at(-1)]},y:{range:v}},axes:[{..._,size:Ko.bottom,space:64,values:(P,w)=>w.map(C=>cm(C,i))},{..._,size:Ko.left,space:36,values:(P,w)=>w.map(r)}],series:[{},...f.map(g)]},
x=f.map(({values:P})=>d?P.flatMap(w=>[w,w]):P);return new tt(R,[b,...x],e)}var $s="chart-keys",pm=8,mm=8,nt=e=>`series-${e%mm+1}`,co=({color:e,isDashed:t})=>c("i",{class:t?"swatch dashed":"swatch",style:{color:`var(--${e})`}});function Wu(e,t){let n=[];for(let o of[...e.keys()].
filter(r=>t(e[r])))n.at(-1)?.[1]===o-1?n.at(-1)[1]=o:n.push([o,o]);return n}function dm({options:e}){let t=to(null);return Zi(()=>{let n,o=()=>{n?.destroy(),n=Iu(t.current,e)},[r,l]=[new ResizeObserver(
o),matchMedia("(prefers-color-scheme: dark)")];return r.observe(t.current),l.addEventListener("change",o),()=>{r.disconnect(),l.removeEventListener("change",o),n?.destroy()}},[e.series,e.zone]),c("div",
{class:"canvas",ref:t})}function Nt({label:e,timeline:t,result:n,kind:o,series:r,format:l,formatAxis:i=l,minAxisMax:a,isTall:p}){let{boundaries:f,windows:d}=t,[b,g]=he(NaN),[_,v]=he(NaN),R=to(0),[x,P,
w]=[oo(f,b),oo(f,_),Ne()],C=t.isLoaded&&n.data!==void 0,T=M=>r.some(({values:K})=>(K[M]??null)!==null),j=d.findLastIndex(({isOpen:M},K)=>!M&&T(K)),O=x>=0?x:j>=0?j:d.findLastIndex((M,K)=>T(K)),V=C?d[O]:
void 0,q=(M,K)=>{let[H,ae]=[f[Math.min(M,K)],f[Math.max(M,K)+1]].map(yt);v(NaN),et({range:null,every:null,from:H,to:ae})},W=M=>{let{left:K,width:H}=M.currentTarget.getBoundingClientRect(),ae=Math.min(
Math.max((M.clientX-K)/H,0),1);return f[0]+ae*(f.at(-1)-1-f[0])},L=M=>{M.button===0&&(M.currentTarget.setPointerCapture(M.pointerId),R.current=M.clientX,g(W(M)),v(W(M)))},E=M=>{P>=0&&Math.abs(M.clientX-
R.current)>=pm&&q(P,oo(f,W(M))),v(NaN)},Q=M=>{if(!V||M.altKey||M.ctrlKey||M.metaKey)return;let K=Math.ceil(d.length/12),ae={ArrowLeft:-1,ArrowRight:1,PageUp:-K,PageDown:K,Home:-1/0,End:1/0}[M.key];if(ae!==
void 0)v(M.shiftKey?(d[P]??V).start:NaN),g(d[Math.min(Math.max(O+ae,0),d.length-1)].start);else if(M.key==="Enter")q(P>=0?P:O,O);else if(M.key==="Escape")v(NaN);else return;M.preventDefault()},N=(M,K,H)=>{
let ae=I=>100*(I-f[0])/(f.at(-1)-f[0]),[We,ge]=[ae(f[Math.min(K,H)]),ae(f[Math.max(K,H)+1])];return c("div",{class:`band ${M}`,style:{left:`${We}%`,width:`${ge-We}%`}})},J=({values:M})=>V&&(M[O]??null)!==
null?l(M[O]):"\u2013",z=V?In(V.start,V.end,w):"",ee=[V?.hasLoss&&"data was lost",V?.isOpen&&"still open"].filter(Boolean).join(", "),{top:G,right:ot,bottom:_e,left:re}=Ko;return c("div",{class:"chart",
children:[c(Rn,{error:n.error}),c("div",{class:p?"plot tall":"plot",tabIndex:0,role:"slider","aria-label":e,"aria-describedby":$s,"aria-busy":!C&&!n.error,"aria-valuemin":0,"aria-valuemax":Math.max(d.
length-1,0),"aria-valuenow":Math.max(O,0),"aria-valuetext":[z,ee,...r.map(M=>`${M.label} ${J(M)}`)].filter(Boolean).join("; "),onKeyDown:Q,children:[C&&c(dm,{options:{kind:o,boundaries:f,series:r,formatAxis:i,
minAxisMax:a,zone:w}}),c("div",{class:"overlay",style:{inset:`${G}px ${ot}px ${_e}px ${re}px`},onPointerDown:L,onPointerMove:M=>g(W(M)),onPointerUp:E,onPointerCancel:()=>v(NaN),onPointerLeave:M=>M.pointerType===
"mouse"&&g(NaN),children:[Wu(d,({hasLoss:M})=>M).map(M=>N("loss",...M)),Wu(d,({isOpen:M})=>M).map(M=>N("open",...M)),x>=0&&N("cursor",P>=0?P:x,x),!V&&!n.error&&c("span",{class:"muted",children:C?"No d\
ata in this range":"Loading\u2026"})]})]}),c("p",{class:"readout",children:[z," ",ee&&c("span",{class:V?.hasLoss?"warning":"",children:["(",ee,")"]})]}),c("ul",{class:"legend",children:r.map(M=>c("li",
{children:[c(co,{...M}),c("span",{title:M.label,children:M.label}),c("b",{children:J(M)})]},M.label))})]})}var Uu=["","k","M","G","T","P","E"],Fs=new Intl.NumberFormat("en",{maximumSignificantDigits:3}),hm=new Intl.NumberFormat("en",{maximumSignificantDigits:6,maximumFractionDigits:0,roundingPriority:"more\
Precision"}),_m=new Intl.NumberFormat("en",{notation:"compact",maximumSignificantDigits:3});function Hs(e,t){let n=Number(e.toPrecision(3)),o=Math.min(Math.floor(Math.log10(Math.max(Math.abs(n),1))/3),
Uu.length-1);return`${Fs.format(n/1e3**o)} ${Uu[o]}${t}`}var ut=e=>Hs(e,"B"),ln=e=>Hs(e,"bit/s"),$u=e=>Hs(e,"pps"),ct=e=>hm.format(e),yr=e=>_m.format(e),Yo=e=>e<1e6?`${Fs.format(e/1e3)} ms`:`${Fs.format(
e/1e6)} s`,gn=e=>e>0&&e<1e-4?"<0.01%":`${Number((e*100).toFixed(e<.1?2:1))}%`;function fo(e){let t=Math.round(e/1e3);return t<60?`${t} s`:t<2*3600?`${Math.round(t/60)} min`:t<48*3600?`${Math.round(t/3600)}\
 h`:`${Math.round(t/86400)} days`}var Fn=(e,t)=>`${ct(e)} ${t}${e===1?"":"s"}`,Ot=(e,t)=>e.reduce((n,o)=>n+(t(o)??0),0),_l=(e,t)=>e.reduce((n,o)=>Math.max(n,t(o)??0),0),It=(e,t)=>t>0?e/t:null;var wr={"1h":36e5,"6h":6*36e5,"24h":864e5,"7d":7*864e5,"30d":30*864e5},Bs=3e4,gm=3e3,bm={boundaries:[],windows:[],now:0,newest:null,dataEnd:0,totals:[],laggingJobs:[]},Sr=(e="24h")=>le("from")?null:Ze(
"range",Rt(wr))??e;function vr(e){let[t,n]=[Sr(e),le("to")];return t?wr[t]:(n?Date.parse(n):Date.now())-Date.parse(le("from"))}function bn(e={"5m":2*864e5,"1h":14*864e5}){let t=vr(),n=t<=e["5m"]?"5m":
t<=e["1h"]?"1h":"1d";return Ze("every",Rt(Wo))??n}var Fu=e=>e.length>0?{from:yt(e[0]),to:yt(e.at(-1))}:{};async function ym(e,t,n){let[{boundaries:o,now:r,newest:l},i]=await Promise.all([Tn("windows",
e,n),tn("jobs",{},n)]),a=Object.hasOwn(Wo,t.every)?t.every:"5m",p=await tn("usage",{...Fu(o),every:a},n),f=(Math.floor((t.table?r:Math.min(r,l??0))/6e4)+1)*6e4,d=o.slice(1).map((g,_)=>{let v=o[_],R=Math.
max(0,Math.min(g,f)-v)/1e3;return{start:v,end:g,seconds:R,isOpen:v<f&&f<g,hasLoss:!1}});for(let g of p.filter(_=>_.loss).map(_=>Date.parse(_.window_start)))for(let _=oo(o,g);(d[_]?.start??1/0)<g+Wo["5\
m"];_++)d[_].hasLoss=!0;let b=i.filter(({job:g,state:_})=>_!=="current"&&t.jobs.includes(g));return{boundaries:o,windows:d,now:r,newest:l,dataEnd:f,totals:p,laggingJobs:b}}function Gt(e){let{every:t,table:n}=e,
o={every:t,table:n,range:Sr(e.defaultRange),from:le("from"),to:le("to")},[r,[l,i]]=[JSON.stringify(o),he(0)],a=d=>e.isAudited?null:d?.laggingJobs.some(({state:b})=>b==="behind")?gm:Bs,{data:p,error:f}=Yr(
r,d=>ym(o,e,d),a,l);return{...e,...p??bm,key:r,isLoaded:p!==void 0,error:f,query:{every:t,...Fu(p?.boundaries??[])},reloadCount:l,reload:()=>i(d=>d+1)}}function Tr(e,t,n,o=!1){let r=e.isLoaded&&t!==null?
JSON.stringify([e.key,t]):null;return kt(r,n,o&&!e.isAudited?e.reloadCount:e.now)}function ve(e,t,n,o=!1){return Tr(e,n&&[t,n],l=>tn(t,{...e.query,...n},l),o)}function yn(e,t=[]){let n=e.windows.map(()=>[]);
for(let o of t)n[oo(e.boundaries,Date.parse(o.window_start))]?.push(o);return n}var xn=(e,t,n)=>yn(e,t).map(o=>{let r=o.map(n).filter(l=>l!==null);return r.length>0?r.reduce((l,i)=>l+i):null}),Rr=(e,t)=>e.
windows.map(({seconds:n},o)=>t[o]===null||n===0?null:8*t[o]/n);function po(e,t){let n=yn(e,e.totals);return t.map((o,r)=>o??(n[r].length>0?0:null))}var wm=5*6e4;function jt({title:e,kind:t}){return pt(()=>{document.title=`${e} \xB7 Tapline`},[e]),c("h1",{children:[t&&c("small",{children:[t," "]}),e]})}function Sm({timeline:e}){let t=Ne(),[n,o]=he(
[]),[r,l]=he("");pt(()=>{o([]),l("")},[e.key,t]);let i=[e.boundaries[0]??Date.parse(le("from")??""),e.boundaries.at(-1)??Date.parse(le("to")??"")],a=i.map((d,b)=>n[b]??(Number.isNaN(d)?"":On(d,t).slice(
0,16))),p=d=>{d.preventDefault();let[b,g]=i.map((_,v)=>n[v]===void 0?_:el(n[v],t));l(b<g?"":"From must be before To."),b<g&&et({range:null,from:yt(b),to:yt(g)})},f=(d,b)=>c("label",{children:[c("span",
{children:d}),c("input",{type:"datetime-local",value:a[b],"aria-invalid":r!=="",onInput:({currentTarget:{value:g}})=>o(_=>Object.assign([..._],{[b]:g}))})]});return c("form",{class:"controls range-for\
m",onSubmit:p,children:[f("From",0),f("To",1),c("button",{children:"Apply"}),r&&c("span",{class:"error",role:"alert",children:r})]})}function vm({boundaries:e,now:t,newest:n,table:o}){let[r,l]=[Sr()!==
null,e.at(-1)];if(n===null||!r&&l<=n)return null;let i=o&&o!=="records"?r&&l<t-36e5:t-n>wm,a=`${hn(n,Ne())}, ${fo(t-n)} ago`;return i?`This data is stale: the newest ${o?"row":"record"} is from ${a}.`:
null}function Tm({timeline:e}){let{boundaries:t,windows:n,laggingJobs:o,error:r,newest:l}=e,[i,a]=[Ne(),Lt().timezone],[p,f]=[t[0],t.at(-1)],d=p<Date.parse(le("from")??"")||f>Date.parse(le("to")??""),
b=e.every==="1d"&&!On(p,i).endsWith("T00:00:00"),g=n.filter(({hasLoss:R})=>R).length,_=vm(e),v=o.map(({job:R,state:x})=>`${R} is ${x}`).join(", ");return c("div",{class:"notices wide",role:"status",children:[
r&&c("p",{class:"banner error",children:["These figures are stale: they were loaded at ",hn(e.now,i),". ",r.message]}),_&&c("p",{class:"banner warning",children:_}),l===null&&!e.table&&c("p",{class:"b\
anner",children:"No records yet. Load some with \u201Ctapline-analytics import FILE\u201D, or give \u201Crun\u201D --kafka or --streams."}),v&&c("p",{class:"banner warning",children:["Figures may be i\
ncomplete: ",v,"."]}),d&&c("p",{class:"banner",children:["The range was widened to whole windows: ",In(p,f,i),"."]}),b&&c("p",{class:"banner",children:["Days begin at midnight in ",a,", the store\u2019s ti\
me zone."]}),g>0&&c("p",{class:"note",children:[c("i",{class:"swatch band loss"})," Data was lost in ",Fn(g,"window"),", whose figures may be too low. ",c(ye,{href:it({view:"probes"}),children:"See th\
e probes"})]})]})}function Kt({title:e,kind:t,timeline:n,hasFixedPeriod:o,children:r}){let l=Sr(n.defaultRange),i=Rt(wr).filter(p=>!o||n.every!=="1d"||wr[p]>=864e5),a=n.error&&!n.isLoaded;return c(ne,
{children:[c("div",{class:"page-head wide",children:[c(jt,{title:e,kind:t}),c("div",{class:"controls range-controls",children:[c("nav",{class:"segments","aria-label":"Range",children:i.map(p=>c(ye,{href:Xe(
{range:p,from:null,to:null,every:null}),"aria-current":p===l,children:p},p))}),c(Sm,{timeline:n}),c("div",{class:"controls",children:[!o&&c(at,{label:"Per",options:Object.entries(no),value:n.every,onChange:p=>et(
{every:p})}),c("button",{type:"button",onClick:n.reload,children:"Refresh"})]})]})]}),n.isLoaded&&c(Tm,{timeline:n}),a?c("p",{class:"banner error wide",role:"alert",children:n.error.message}):r]})}function Oe(e,t,n,o={}){return{label:e,render:l=>t(l)===null?"\u2013":n(t(l)),isNumber:!0,...o}}function Ie({label:e,columns:t,rows:n,getKey:o,layout:r="ranking"}){let l=({isNumber:i,isSecondary:a,isRanked:p})=>[
i&&"number",a&&!p&&"secondary"].filter(Boolean).join(" ");return c("div",{class:`table ${r}`,role:"group","aria-label":e,tabIndex:r==="scrolling"?0:void 0,children:c("table",{children:[c("thead",{children:c(
"tr",{children:t.map(i=>c("th",{class:l(i),scope:"col","aria-sort":i.isRanked?"descending":void 0,children:i.rankUrl?c(ye,{href:i.rankUrl,children:i.label}):i.label}))})}),c("tbody",{children:n.map((i,a)=>c(
"tr",{children:t.map(p=>c("td",{class:l(p),children:p.render(i)}))},o?.(i)??a))})]})})}var kr=({ratio:e,children:t})=>c("div",{class:"bar-cell",style:{"--ratio":String(e??0)},children:t}),St=e=>e?fr(Date.
parse(e),Ne()):"\u2013";function Rm(e,t){return e===null?c("span",{class:"muted",children:"null"}):typeof e=="object"?JSON.stringify(e):t==="time"&&/^\d{4}-.*T.*(Z|[+-]\d\d:\d\d)$/.test(String(e))?St(
String(e))+(/\.\d+/.exec(String(e))?.[0]??""):String(e)}function gl({label:e,columns:t,rows:n}){let o=t.map(({name:r,kind:l},i)=>({label:r,isNumber:l==="number",render:a=>Rm(a[i],l)}));return c(Ie,{label:e,
columns:o,rows:n,layout:"scrolling"})}var km={current:"good",failing:"bad",blocked:"bad"},Pm=[{label:"Job",render:e=>e.job},{label:"State",render:e=>c("span",{class:`badge ${km[e.state]??"poor"}`,children:e.state})},{label:"Every",render:e=>e.
every},{label:"Complete until",render:e=>St(e.complete_until)},Oe("Lag",e=>e.lag_seconds*1e3,fo),Oe("Rows",e=>e.rows,ct),{label:"Last error",render:e=>c("span",{class:"error wrapped",children:e.last_error})}];
function Hu(){let e=Yr("jobs",t=>tn("jobs",{},t),()=>Bs);return c(ne,{children:[c(jt,{title:"Jobs"}),c(ie,{title:"Status",isWide:!0,tools:c(Be,{fileName:"jobs.csv",path:"jobs"}),children:c(Re,{result:e,
children:t=>t.length>0?c(Ie,{label:"Jobs",columns:Pm,rows:t,layout:"scrolling"}):c(mt,{children:"No job has run on this store."})})})]})}var Bu=3*6e4,xm=.01,Vs=(e,t)=>Ot(e,n=>n[t]),bl=(e,t,n=1)=>o=>o.some(r=>r[e]!==null)?It(n*Vs(o,e),Vs(o,t)):null,Vu=[{label:"Bit rate",getValue:bl("flow_bytes","minutes",8/60),format:ln,isSecondary:!0},
{label:"Packet rate",getValue:bl("packets_received","minutes",1/60),format:$u,isSecondary:!0},{label:"Packets lost",getValue:bl("packets_lost","packets_received"),format:gn,minAxisMax:xm},{label:"Attr\
ibuted bytes",getValue:bl("flow_bytes_attributed","flow_bytes"),format:gn,minAxisMax:1}],Cm=[{label:"Probe",render:e=>e.probe},{label:"Event",render:e=>e.cause,isSecondary:!0},{label:"From",render:({start:e,
end:t})=>c(ye,{href:Xe({range:null,every:null,from:yt(Math.floor(e/36e5)*36e5),to:yt(Math.ceil(t/36e5)*36e5)}),children:hn(e,Ne())})},{label:"To",render:e=>hn(e.end,Ne()),isSecondary:!0},Oe("Duration",
e=>e.end-e.start,fo)];function qu(){let e=bn(),t=Gt({every:e,jobs:["probes_5m"]}),n=ve(t,"probes",{}),o=ve(t,"probes/series",{}),r=n.data??[],l=Map.groupBy(o.data??[],_=>_.probe),i=({probe:_})=>l.get(
_)??[],a=_=>t.now-Date.parse(_.reported_until),p=r.flatMap(_=>{let v=_.outages.map(({start:w,end:C,is_restart:T})=>({start:Date.parse(w),end:Date.parse(C),cause:T?"Restart":"No reports"})),[R,x]=[Date.
parse(_.reported_until),Math.min(t.now,t.boundaries.at(-1))],P=a(_)>Bu&&R<x?[{start:R,end:t.now,cause:"Still silent"}]:[];return[...v,...P].map(w=>({...w,probe:_.probe}))}),b=[{label:"Probe",render:_=>c(
ne,{children:[c(co,{color:nt(r.indexOf(_))}),_.probe]})},{label:"State",render:_=>a(_)>Bu?c("span",{class:"badge bad",children:["silent for ",fo(a(_))]}):c("span",{class:"badge good",children:"reporti\
ng"})},...Vu.map(({label:_,getValue:v,format:R,isSecondary:x})=>Oe(_,P=>v(i(P)),R,{isSecondary:x})),Oe("Records lost",_=>Vs(i(_),"records_lost"),ct,{isSecondary:!0}),Oe("Outages",({probe:_})=>p.filter(
v=>v.probe===_).length,ct,{isSecondary:!0})],g=Vu.filter(({getValue:_})=>!o.data||_(o.data)!==null);return c(Kt,{title:"Probes",timeline:t,children:[c(ie,{title:"State and averages",isWide:!0,tools:c(
Be,{fileName:"probes.csv",path:"probes/series",query:t.query}),children:c(Re,{result:{data:o.data&&n.data,error:n.error??o.error},children:()=>r.length>0?c(Ie,{label:"Probes",layout:"scrolling",columns:b,
rows:r,getKey:({probe:_})=>_}):c(mt,{children:"No probe has sent a health record. Live capture sends one each minute, and a replay none."})})}),p.length>0&&c(ie,{title:"Outages",isWide:!0,children:c(Ie,
{label:"Outages",layout:"scrolling",columns:Cm,rows:p.toSorted((_,v)=>v.start-_.start)})}),g.map(({label:_,getValue:v,format:R,minAxisMax:x})=>{let P=r.map((w,C)=>({label:w.probe,color:nt(C),values:yn(
t,i(w)).map(v)}));return c(ie,{title:_,children:c(Nt,{kind:"lines",result:{data:n.data&&o.data},label:_,timeline:t,series:P,format:R,minAxisMax:x})},_)})]})}function yl(e,t=[]){let n=Lt(),o=ve(e,"dimensions",{}),r=to([]);r.current=o.data?.map(({dimension:a})=>a)??r.current;let l=is(r.current),i=t.find(a=>l.includes(a))??l[0];return{dimensions:l,dimension:Ze(
"dimension",is(n.dimensions))??i,result:o}}var wl=({dimensions:e,selected:t})=>e.length>0&&c("div",{class:"controls wide",children:c("nav",{class:"segments","aria-label":"Dimension",children:e.map(n=>c(
ye,{href:Xe({dimension:n,value:null,by:null}),"aria-current":n===t,children:qt(n)},n))})});var Em=["tcp_packets_up","tcp_packets_down","retransmissions_up","retransmissions_down","sequence_gaps_up","sequence_gaps_down"],Pr=.01,Sl={access:2e5,remote:3e5},Lm=200;function mo(e,t){let[n,o]=t===
"access"?[e.retransmissions_down,e.sequence_gaps_up]:[e.sequence_gaps_down,e.retransmissions_up],r=(i,a)=>a>=Lm?It(i,a):[],l=[r(n,e.tcp_packets_down),r(o,e.tcp_packets_up)].flat();return l.length>0?Math.
max(...l):null}function zu(e,t){let[n,o]=[e?mo(e,t):null,e?.[`${t}_rtt_p95_us`]??null];return n===null&&o===null?null:(n??0)>=Pr||(o??0)>=Sl[t]}var qs=(e,t)=>({...e,...Object.fromEntries(Em.map(n=>[n,
Math.max(0,e[n]-(t?.[n]??0))]))});function Qu(e,t,n){if(!e||!t)return!1;let o=(r,l,i)=>r>=i&&l>=Math.max(i/2,r/4);return o(mo(e,n)??0,mo(t,n)??0,Pr)||o(e[`${n}_rtt_p95_us`]??0,t[`${n}_rtt_p75_us`]??0,
Sl[n])}function Gu(e,t,n){let[o,r]=[zu(e,"access"),zu(e,"remote")],[l,i]=[Qu(e,t,"access"),Qu(e,n,"remote")];return{line:o===null?null:o&&!l,network:o===null&&r===null?null:l||i,server:r===null?null:r&&
!i}}var Dm={access:"Access",remote:"Remote"},Am=5e4;function ju(e){let[t,n]=[Dm[e],Sl[e]],o=r=>l=>l[`${e}_rtt_${r}_us`];return{median:{by:`${e}_rtt_p50_us`,label:`${t} RTT, median`,getValue:o("p50"),format:Yo,
threshold:n},tail:{by:`${e}_rtt_p95_us`,label:`${t} RTT, p95`,getValue:o("p95"),format:Yo,threshold:n},loss:{by:`${e}_loss`,label:`${t} loss`,getValue:r=>mo(r,e),format:gn,threshold:Pr}}}function Zo(e,t){
return Object.entries(ju(e)).map(([n,{by:o,label:r,getValue:l,format:i,threshold:a}])=>({by:o,label:r,render:f=>{let d=l(f);return d===null?"\u2013":d>=a?c("b",{class:"badge bad",title:`At or above ${i(
a)}`,children:i(d)}):i(d)},isNumber:!0,isSecondary:!t||n==="median"}))}function xr({side:e,timeline:t,result:n,series:o}){let{tail:r,loss:l}=ju(e);return[r,l].map(({label:i,getValue:a,format:p})=>{let f=o.
map(b=>({...b,values:b.windows.map(g=>g?a(g):null)})),d=i===l.label?Pr:Am;return c(ie,{title:i,children:c(Nt,{kind:"lines",series:f,label:i,timeline:t,result:n,format:p,minAxisMax:d})},i)})}var Mm=["domain","service","terminal","cell"],Ku={bytes:"traffic",users:"users",requests:"requests"},Hn=1e5,Yu=()=>Ze("by",Rt(Ku))??"bytes";function Nm({timeline:e,dimension:t}){let n=Yu(),o=ve(e,"top",
{dimension:t,by:n});if(o.data?.length===0)return null;let r=f=>({bytes:f.bytes_up+f.bytes_down,users:f.peak_users,requests:f.requests})[n],l=f=>c(kr,{ratio:It(r(f),r(o.data[0])),children:c(ye,{href:it(
{dimension:t,value:f.value,every:le("every")}),title:f.value,children:f.value})}),i=[{label:qt(t),render:l},Oe("Peak users",f=>f.peak_users,ct,{isSecondary:!0,isRanked:n==="users"}),Oe("Requests",f=>f.
requests,ct,{isSecondary:!0,isRanked:n==="requests"}),Oe("Down",f=>f.bytes_down,ut),Oe("Up",f=>f.bytes_up,ut,{isSecondary:n!=="bytes"})],[a,p]=[`Top ${t}s`,{...e.query,dimension:t,by:n,limit:Hn}];return c(
ie,{title:a,tools:c(Be,{fileName:`top-${t}s.csv`,path:"top",query:p}),children:c(Re,{result:o,children:f=>c(Ie,{label:a,columns:i,rows:f,getKey:d=>d.value})})})}function Ju(){let e=bn(),t=Gt({every:e,
jobs:[`usage_${e}`]}),[n,o]=[le("dimension"),le("value")],r=ve(t,"usage",n?{dimension:n,value:o}:null),l=n?r:{data:t.isLoaded?t.totals:void 0},i=l.data,a=(f,d)=>i&&d(Ot(i,b=>b[f])),p=(f,d,b=ct,g=yr)=>{
let _=d.map(([x,P],w)=>({label:P,color:nt(w),values:po(t,xn(t,i,C=>C[x]))})),[v,R]=[`${f} per ${no[e]}`,{...t.query,dimension:n,value:o}];return c(ie,{title:v,tools:c(Be,{fileName:`usage-${e}.csv`,path:"\
usage",query:R}),children:c(Nt,{label:v,kind:"areas",timeline:t,result:l,series:_,format:b,formatAxis:g})})};return c(Kt,{title:n?o||"No value":"Usage",kind:n?qt(n):void 0,timeline:t,children:[c(Uo,{tiles:[
{label:`Peak users per ${no[e]}`,figure:i&&ct(_l(i,f=>f.users))},{label:"Requests",figure:a("requests",yr)},{label:"Downloaded",figure:a("bytes_down",ut)},{label:"Uploaded",figure:a("bytes_up",ut)}]}),
p("Users",[["users","Users"]]),p("Traffic",[["bytes_down","Down"],["bytes_up","Up"]],ut,ut),n?c(ne,{children:[p("Requests",[["requests","Requests"]]),p("Domains",[["domains","Domains"]])]}):c(ne,{children:[
c("div",{class:"controls wide",children:c(at,{label:"Top by",options:Object.entries(Ku),value:Yu(),onChange:f=>et({by:f})})}),Mm.map(f=>c(Nm,{timeline:t,dimension:f},f))]})]})}var Zu=["cell","nas","region","terminal"],Om=["service","remote_network"],Im=4,Wm=25,Xu=(e,t)=>typeof e=="number"?t(e):e;function ec(){let e=bn(),t=Gt({every:e,jobs:[`quality_${e}`]}),{dimensions:n,dimension:o,
result:r}=yl(t,[...Zu.slice(0,2),...Om]),l=Zu.includes(o??"nas")?"access":"remote",i=[...Zo("access",l==="access"),...Zo("remote",l==="remote")],a=Ze("by",i.map(W=>W.by))??l,p=ve(t,"quality/top",{dimension:"\
all"}),f=ve(t,"quality",{}),d=ve(t,"quality/top",o?{dimension:o,by:a,limit:Wm}:null),b=le("value"),g=b===null?d.data?.slice(0,Im).map(({value:W})=>W)??[]:[b],_=ve(t,"quality",o&&g.length>0?{dimension:o,
series:g.toSorted()}:null),v=W=>yn(t,W).map(([L])=>L),R=[...g.map((W,L)=>({label:W,color:nt(L),windows:v(_.data?.filter(E=>E.value===W))})),{label:"Whole network",color:"series-other",isDashed:!0,windows:v(
f.data)}],x=r.data!==void 0&&!o,w={data:_.data!==void 0||d.data?.length===0||x?f.data:void 0,error:r.error??p.error??f.error??_.error},C=p.data&&(p.data[0]??null),T=["access","remote"].flatMap(W=>{let[
L,E]=[W==="access"?"Access":"Remote",C?.[`${W}_rtt_p95_us`]];return[{label:`${L} round trip`,figure:Xu(C&&C[`${W}_rtt_p50_us`],Yo),detail:E&&`median; p95 is ${Yo(E)}`},{label:`${L} loss`,figure:Xu(C&&
mo(C,W),gn),detail:W==="access"?"from the probe to subscribers":"from the probe to servers"}]}),j=({value:W})=>c(ne,{children:[c(co,{color:g.includes(W)?nt(g.indexOf(W)):"grid"}),c(ye,{href:Xe({dimension:o,
value:W===b?null:W}),title:`Chart ${W}`,"aria-current":W===b,children:W})]}),O=[{label:qt(o??""),render:j},...i.map(W=>({...W,isRanked:W.by===a,rankUrl:Xe({by:W.by===a?null:W.by})}))],V=a===l&&`Ranked\
 by the worse of ${l} p95 round trip and ${l} loss, each relative to its threshold. Select a row to chart it, or a column to rank by it.`,q=c(Be,{fileName:`quality-by-${o}.csv`,path:"quality/top",query:{
...t.query,dimension:o,by:a,limit:Hn}});return c(Kt,{title:"Quality",timeline:t,children:C===null?c(ie,{title:"No measurements",isWide:!0,children:c(mt,{children:"No flow record in this range has a ro\
und trip or TCP packets."})}):c(ne,{children:[c(wl,{dimensions:n,selected:o}),c(Uo,{tiles:T}),c(xr,{side:a.startsWith("access")?"access":"remote",timeline:t,result:w,series:R}),!x&&c(ie,{title:"Worst \
first",isWide:!0,note:V,tools:q,children:c(Re,{result:d,children:W=>c(Ie,{label:"Worst first",columns:O,rows:W,getKey:L=>L.value})})})]})})}var ho=500,tc="sql-draft",Um=2e3,$m=`SELECT window_start, users, bytes_down
FROM usage_1h
WHERE dimension = 'all'
ORDER BY 1 DESC LIMIT 24`;async function Fm(e,t){let n=await Io("sql",{arrays:!0},{method:"POST",body:e,signal:t});return JSON.parse(await n.text(),Kr)}function nc(){let e=le("sql"),[t,n]=he(e??sessionStorage.
getItem(tc)??$m),[o,r]=he(),l=kt(o?String(o.id):null,d=>Fm(o.sql,d));pt(()=>n(d=>e??d),[e]);let i=d=>{n(d),sessionStorage.setItem(tc,d),le("sql")!==null&&dn(Xe({sql:null}),"replaceState")},a=()=>{let d=Xe(
{sql:t});i(t),d.length<=Um&&dn(d,"replaceState"),r({sql:t,id:(o?.id??0)+1})},p=l.data?.rows.length??0,f=p>ho?`The first ${ho} of ${ct(p)} rows`:Fn(p,"row");return c(ne,{children:[c(jt,{title:"SQL"}),c(
ie,{title:"Read-only query",isWide:!0,children:[c("textarea",{"aria-label":"SQL",rows:7,spellcheck:!1,value:t,onInput:d=>i(d.currentTarget.value),onKeyDown:d=>d.key==="Enter"&&(d.ctrlKey||d.metaKey)&&
a()}),c("div",{class:"controls",children:[c("button",{type:"button",class:"primary",onClick:a,children:"Run"}),o&&!l.data&&!l.error&&c("button",{type:"button",onClick:()=>r(void 0),children:"Cancel"}),
c("span",{class:"muted",children:"Ctrl-Enter runs it. SHOW TABLES and DESCRIBE records list what there is."})]})]}),o&&c(ie,{title:"Result",isWide:!0,note:l.data&&f,tools:l.data&&c(Be,{fileName:"query\
.csv",path:"sql",body:o.sql}),children:c(Re,{result:l,children:({columns:d,rows:b})=>c(gl,{label:"Result",columns:d,rows:b.slice(0,ho)})})})]})}function oc({timeline:e,diagnoses:t,peerLabels:n}){let o=[{cause:"line",title:"Their line",explain:l=>`Delay or loss towards the subscriber, which other lines on ${l} did not have.`},{cause:"network",
title:"Our network",explain:l=>`Delay or loss that other lines on ${l} had too.`},{cause:"server",title:"The servers",explain:()=>"Delay or loss beyond the probe, which the network as a whole did not \
have."}],r=({cause:l,title:i,explain:a})=>{let p=t.map(R=>R[l]),f=[...p.keys()].filter(R=>p[R]),d=p.filter(R=>R!==null).length,b=R=>In(e.windows[R].start,e.windows[R].end,Ne()),g=[...new Set(f.map(R=>n[R]??
"the network"))].join(", "),[_,v]=f.length>0?["bad","degraded"]:d>0?["good","no fault seen"]:["","not measured"];return c("section",{class:"panel","aria-label":i,children:[c("div",{class:"panel-head",
children:[c("h2",{children:i}),c("span",{class:`badge ${_}`,children:v})]}),c("div",{class:"strip","aria-hidden":"true",children:p.map((R,x)=>c("i",{class:R===null?"":R?"bad":"good",title:b(x)}))}),c(
"p",{children:["Degraded in ",f.length," of ",Fn(d,"measured window"),"."]}),f.length>0&&c(ne,{children:[c("p",{children:["Last: ",b(f.at(-1))]}),c("p",{class:"note",children:a(g)})]})]},l)};return c(
"div",{class:"diagnoses wide",children:o.map(r)})}async function Hm(e){let t={method:"POST",headers:{"content-type":"application/json"},body:JSON.stringify({subscriber:e})};return(await Io("erase",{},t)).json()}function rc({name:e,onErased:t}){let n=to(
null),[o,r]=he(""),[l,i]=he(0),a=kt(l>0?String(l):null,()=>Hm(e)),p=d=>{d.preventDefault(),r(""),i(l+1)},f=({tables:d,warnings:b})=>c("div",{role:"status",children:[c("p",{class:"banner",children:["Er\
ased ",Fn(Ot(Object.values(d),Number),"row"),"."]}),b.map(g=>c("p",{class:"banner warning",children:g}))]});return c(ne,{children:[c(Be,{label:"Export",fileName:"subscriber.jsonl",path:"export",query:{
subscriber:e}}),c("button",{type:"button",class:"danger",onClick:()=>n.current.showModal(),children:"Erase\u2026"}),c("dialog",{ref:n,"aria-label":"Erase this subscriber",onClose:()=>a.data&&t(),children:c(
"form",{class:"panel",onSubmit:p,children:[c("h2",{children:["Erase ",e]}),c("p",{children:"This deletes all that the store holds on this subscriber, and cannot be undone. Type the name to confirm."}),
c("input",{"aria-label":"Name to erase",autocomplete:"off",value:o,onInput:d=>r(d.currentTarget.value)}),l>0&&c(Re,{result:a,children:f}),c("div",{class:"controls",children:[c("button",{class:"danger",
disabled:o.trim()!==e.trim(),children:"Erase permanently"}),c("button",{type:"button",onClick:()=>n.current.close(),children:"Close"})]})]})})]})}var zs={msisdn:"Phone number",imsi:"IMSI",mac:"MAC",circuit_id:"Circuit",terminal:"Terminal",region:"Region"},Bm=[{label:"Start",render:e=>e.start?St(e.start):`before ${St(e.first_seen)}`},{label:"End",
render:e=>e.end?St(e.end):`open at ${St(e.last_seen)}`},{label:"Cause",render:e=>e.terminate_cause??e.end_reason},{label:"Addresses",render:e=>e.addresses?.join(", ")},{label:"NAS",render:e=>e.nas},{label:"\
Source",render:e=>e.source},Oe("Octets down",e=>e.octets_down,ut),Oe("Octets up",e=>e.octets_up,ut)],lc=({sessions:e})=>c(ie,{title:"Sessions",isWide:!0,note:e.length>0&&"Newest first, up to 500. Octe\
ts are the access server\u2019s counts.",children:e.length>0?c(Ie,{label:"Sessions",columns:Bm,rows:e,layout:"scrolling"}):c(mt,{children:"No session was signalled in this range."})});var sc={category:"category",application:"protocol"},ic=7,Vm=40,Qs={color:"series-other",isDashed:!0};function qm({timeline:e,rows:t}){let n=Ze("breakdown",Rt(sc))??"category",o=t.flatMap(f=>Object.entries(
JSON.parse(f[`${n}_bytes`]??"{}")).map(([d,b])=>({window_start:f.window_start,value:d,bytes:b}))),r=f=>Ot(f,({bytes:d})=>d),l=[...Map.groupBy(o,({value:f})=>f)].filter(([f])=>f!=="").toSorted((f,d)=>r(
d[1])-r(f[1])),a=[...l.slice(0,ic).map(([f,d],b)=>({label:f,group:d,color:nt(b)})),{label:"Other",group:l.slice(ic).flatMap(([,f])=>f),color:"series-other"},{label:"Unclassified",group:o.filter(({value:f})=>f===
""),color:"series-none"}].filter(({group:f})=>r(f)>0).map(({label:f,group:d,color:b})=>({label:f,color:b,values:Rr(e,po(e,xn(e,d,({bytes:g})=>g)))})),p=c(at,{label:"By",options:Object.entries(sc),value:n,
onChange:f=>et({breakdown:f})});return c(ie,{title:"Applications",tools:p,children:c(Nt,{label:"Applications",kind:"stacked",result:{data:t},format:ln,timeline:e,series:a})})}function zm({timeline:e,report:{
rows:t,quality:n}}){let o=t.some(L=>L.cell)?"cell":"nas",r=[...new Set(t.toReversed().flatMap(L=>L[o]??[]))].slice(0,Vm),[l]=r,a=ve(e,"quality",l?{dimension:o,series:r}:{}),p=ve(e,"quality",{}),f=ve(e,
"quality/top",l?{dimension:o,series:[l]}:null),d=ve(e,"quality/top",{dimension:"all"}),b=ve(e,"usage",l?{dimension:o,value:l}:{}),g={data:a.data&&p.data,error:a.error??p.error},_=yn(e,t).map(([L])=>L),
v=_.map(L=>L?.[o]??l),R=yn(e,a.data).map((L,E)=>{let Q=L.find(({value:N})=>N===(v[E]??""));return Q&&qs(Q,_[E])}),x=yn(e,p.data).map(([L],E)=>L&&qs(L,_[E])),P=L=>L&&`${o==="cell"?"cell":"NAS"} ${L}`,w=`\
Others on ${r.length>1?`the same ${o==="cell"?"cell":"NAS"}`:l??"the network"}`,C=(L,E)=>Rr(e,po(e,xn(e,L,E))),T=[{label:"Down",color:nt(0),values:C(t,L=>L.bytes_down)},{label:"Up",color:nt(1),values:C(
t,L=>L.bytes_up)},{label:"Mean line",...Qs,values:C(b.data,L=>L.bytes_down/Math.max(L.users,1))}],j=[{label:"This subscriber",row:n},{label:c(ye,{href:it({view:"quality",dimension:o,value:l}),children:[
"All lines on ",P(l)]}),row:f.data?.[0]},{label:"Whole network",row:d.data?.[0]}].flatMap(({label:L,row:E})=>E?{...E,label:L}:[]),O=[{label:"Lines",render:L=>L.label},...Zo("access",!0),...Zo("remote",
!1)],V={label:"This subscriber",color:nt(0),windows:_},q=_.map((L,E)=>Gu(L,R[E],x[E])),W=q.some(L=>L.network!==null);return c(ne,{children:[W&&c(Re,{result:g,children:()=>c(oc,{timeline:e,diagnoses:q,
peerLabels:v.map(P)})}),c(ie,{title:"Rate",note:`The mean line is the download rate per active user on ${P(l)??"the network"}.`,children:c(Nt,{label:"Rate",kind:"areas",timeline:e,result:b,series:T,format:ln})}),
c(qm,{timeline:e,rows:t}),W&&c(ne,{children:[c(xr,{side:"access",series:[V,{label:w,...Qs,windows:R}],timeline:e,result:g}),c(xr,{side:"remote",series:[V,{label:"Whole network",...Qs,windows:x}],timeline:e,
result:g}),c(ie,{title:"Over the whole range",isWide:!0,children:c(Ie,{label:"Comparison",columns:O,rows:j})})]})]})}function Qm({report:{rows:e,sessions:t}}){let n=(r,l)=>r.map(l).find(Boolean),o=[...Rt(
zs).map(r=>[zs[r],n(t,l=>l[r])]),...["nas","cell"].map(r=>[qt(r),n([...e.toReversed(),...t],l=>l[r])]),["Downloaded",ut(Ot(e,r=>r.bytes_down))],["Fastest flow",e.some(r=>r.peak_bps_down)&&ln(_l(e,r=>r.
peak_bps_down))],["Uploaded",ut(Ot(e,r=>r.bytes_up))]].filter(([,r])=>r);return c("dl",{class:"facts",children:o.map(([r,l])=>c("div",{children:[c("dt",{children:r}),c("dd",{children:l})]},String(r)))})}
function ac({name:e}){let[t,n]=[Lt(),bn({"5m":6*36e5,"1h":2*864e5})],o=Gt({every:n,jobs:[`subscribers_${n}`,`quality_${n}`],isAudited:!0}),r=Tr(o,e,a=>Tn("subscriber",{...o.query,subscriber:e},a)),l=r.
data,i=c(ne,{children:[Wn(t,"analyst")&&c(ye,{href:it({view:"tables",table:"records",filter:`subscriber=${e}`}),children:"Records"}),Wn(t,"admin")&&c(rc,{name:e,onErased:o.reload})]});return c(Kt,{title:e,
kind:"Subscriber",timeline:o,children:[c(ie,{title:"Account",isWide:!0,tools:i,children:c(Re,{result:r,children:a=>a.rows.length+a.sessions.length>0?c(Qm,{report:a}):c(mt,{children:"This subscriber ha\
s no traffic or session in this range."})})}),l&&l.rows.length>0&&c(zm,{timeline:o,report:l}),l&&l.rows.length+l.sessions.length>0&&c(lc,{sessions:l.sessions})]})}var Gm={confirmed:"good",unconfirmed:"poor"},jm=e=>/^\d+(\.\d+){3}([: ]+\d+)?$|^\[.*:.*\]/.test(e)||URL.canParse(`http://[${e}]`),Gs=()=>Date.parse(le("time")??"");function uc(){return c("form",{class:"\
controls search wide",role:"search",onSubmit:t=>{t.preventDefault();let n=new FormData(t.currentTarget),o=el(String(n.get("time")),Ne());dn(it({view:"subscriber",search:String(n.get("search")).trim(),
time:Number.isNaN(o)?null:yt(o)}))},children:[c("input",{name:"search",type:"search",required:!0,autocomplete:"off","aria-label":"Account, phone number, IMSI, MAC or address",placeholder:"Account, pho\
ne number, IMSI, MAC, or address and port",defaultValue:le("search")??""}),c("label",{children:[c("span",{children:"Address held at"}),c("input",{name:"time",type:"datetime-local",step:1,defaultValue:Number.
isNaN(Gs())?"":On(Gs(),Ne())})]}),c("button",{class:"primary",children:"Search"})]})}var cc=e=>it({view:"subscriber",name:e}),Km=[{label:"Subscriber",render:e=>c(ye,{href:cc(e.subscriber),children:e.subscriber})},
{label:"Matched by",render:e=>e.field},{label:"Last seen",render:e=>St(e.last_seen),isSecondary:!0}];function Ym({text:e}){let t=kt(e,n=>tn("subscribers",{search:e},n));return pt(()=>{let n=new Set(t.
data?.map(o=>o.subscriber));n.size===1&&dn(cc([...n][0]),"replaceState")},[t.data]),c(ie,{title:"Matches",isWide:!0,children:c(Re,{result:t,children:n=>n.length>0?c(Ie,{label:"Matches",columns:Km,rows:n}):
c(mt,{children:["No subscriber has the identity \u201C",e,"\u201D."]})})})}function Jm({text:e}){let[t,n]=[le("time"),Gs()],o=kt(`${e} ${t}`,i=>Tn("lookup",{address:e,time:t},i)),r=i=>{let a=Math.floor(
n/36e5)*36e5,p=Number.isNaN(n)?{}:{range:null,from:yt(a-12*36e5),to:yt(a+12*36e5)};return i&&c(ye,{href:it({view:"subscriber",name:i,...p}),children:i})},l=[{label:"Subscriber",render:i=>r(i.subscriber)},
{label:"Binding",render:i=>i.binding},{label:"Source",render:i=>i.source},{label:"NAS",render:i=>i.nas},{label:"First seen",render:i=>St(i.first_seen)},{label:"Last seen",render:i=>St(i.last_seen)},{label:"\
End",render:i=>St(i.end)}];return c(ie,{title:`${e} ${Number.isNaN(n)?"now":`at ${fr(n,Ne())}`}`,isWide:!0,children:c(Re,{result:o,children:({subscriber:i,status:a,doubts:p,sessions:f})=>c(ne,{children:[
c("p",{class:"controls",children:[c("span",{class:"figure",children:r(i)??"No subscriber"}),c("span",{class:`badge ${Gm[a]??"bad"}`,children:a})]}),p.map(d=>c("p",{class:"banner warning",children:d})),
f.length>0&&c(Ie,{label:"Evidence",columns:l,rows:f,layout:"scrolling"})]})})})}var fc=({text:e})=>jm(e)?c(Jm,{text:e}):c(Ym,{text:e});function pc(){let[e,t]=[le("name"),le("search")];return c(ne,{children:[e===null&&c(jt,{title:"Subscriber"}),c(uc,{},t),e===null&&t!==null&&c(fc,{text:t}),e===null&&t===null&&c("p",{class:"note",children:"\
For an address behind a NAT, add the port and the time, as in 203.0.113.7:40112. Each search and view is audited."}),e!==null&&c(ac,{name:e},e)]})}var mc=new Map([["=","is"],["!=","is not"],["~","contains"],[">=","at least"],["<=","at most"]]),Xo=()=>oa("filter"),js=e=>[...new Set([...Xo(),e])];function Ks(e){let[,t="",n="",o=""]=/^([^!=<>~]*)([!<>]=|.)?(.*)$/s.
exec(e);return{column:t,operator:n,value:o}}function vl({columns:e,hasComparisons:t}){let[n,o]=he(),[r,l]=he("="),[i,a]=he(""),[p,f]=[Xo(),n??e[0]?.[0]??""],d=g=>{g.preventDefault(),a(""),dn(Xe({filter:js(
f+r+i.trim())}))},b=g=>{let _=Ks(g);return`${new Map(e).get(_.column)??_.column} ${mc.get(_.operator)??_.operator} ${_.value||"empty"}`};return c("form",{class:"controls filters wide","aria-label":"Fi\
lters",onSubmit:d,children:[c(at,{label:"Filter",options:e,value:f,onChange:o}),c("select",{"aria-label":"Operator",value:r,onChange:g=>l(g.currentTarget.value),children:[...mc].slice(0,t?void 0:3).map(
([g,_])=>c("option",{value:g,children:_}))}),c("input",{"aria-label":"Value",placeholder:"Value",value:i,onInput:g=>a(g.currentTarget.value)}),c("button",{children:"Add"}),p.map(g=>c(ye,{class:"chip",
"aria-label":`${b(g)}: remove`,href:Xe({filter:p.filter(_=>_!==g)}),children:[b(g)," \xD7"]},g))]})}var dc={count:"Count of rows",sum:"Sum",avg:"Mean",min:"Minimum",max:"Maximum"},Zm=/(^|_)(port|asn|status|id|key|flags|year|position|index)$/,Xm=/(^|_)(users|domains|peak|us|p\d\d)(_|$)/,Tl=e=>e.map(t=>[
t,t]);function ed({period_seconds:e}){if(e!==null)return{3600:"1h",86400:"1d"}[e]??`${e/60}m`;let t=vr();return t<=6*36e5?"1m":t<=2*864e5?"5m":"1h"}function td({table:e,timeline:t,filters:n,defaultSplit:o}){
let r=({name:w,kind:C})=>C==="number"&&!Zm.test(w),l=e.columns.filter(r).map(({name:w})=>w),i=e.columns.filter(w=>w.kind!=="time"&&!r(w)).map(({name:w})=>w),[a,p]=[e.period_seconds!==null,Ze("measure",
l)],f=p??l.find(w=>!a&&w==="bytes_down")??l[0],d=!a&&!p?"count":Xm.test(f??"")?"max":"sum",b=f?Ze("aggregate",Rt(dc))??d:"count",g=Ze("split",["",...i])??o,_={aggregate:b,measure:f,split:g||null,filter:n,
every:a?null:t.every},v=ve(t,`tables/${e.name}/series`,_),R=b==="count"?"Rows":f,x=[...Map.groupBy(v.data??[],w=>w.series)].map(([w,C],T)=>({label:g?w||"(none)":R,color:nt(T),values:xn(t,C,j=>j.value)})),
P=c(ne,{children:[f&&c(at,{label:"Show",options:Object.entries(dc),value:b,onChange:w=>et({aggregate:w})}),b!=="count"&&c(at,{label:"of",options:Tl(l),value:f,onChange:w=>et({measure:w,aggregate:null})}),
c(at,{label:"by",options:[["","nothing"],...Tl(i)],value:g,onChange:w=>et({split:w})})]});return c(ie,{title:"Chart",isWide:!0,tools:P,note:`Of all matching rows, in windows of ${t.every}${g?`, for th\
e eight largest values of ${g}`:""}.`,children:c(Nt,{label:`${R} of ${e.name}`,kind:g?"lines":"areas",format:ct,formatAxis:yr,timeline:t,result:v,series:x})})}function nd({table:e,timeline:t,filters:n}){
let[o,r]=[`tables/${e.name}`,{...t.query,every:null,filter:n}],l=Tr(t,n,f=>tn(o,{...r,limit:ho},f,Kr)),i=f=>{if(f.length===0)return c(mt,{children:"No rows match in this range."});let d=e.columns.filter(
({name:b})=>!b.endsWith("_histogram")&&f.some(g=>g[b]!==null));return c(gl,{label:e.name,columns:d,rows:f.map(b=>d.map(({name:g})=>b[g]))})},a=`These are the newest ${ho}. The CSV file has up to ${ct(
Hn)}.`,p=c(Be,{fileName:`${e.name}.csv`,path:o,query:{...r,limit:Hn}});return c(ie,{title:"Rows",isWide:!0,tools:p,note:l.data?.length===ho&&a,children:c(Re,{result:l,children:i})})}function od({table:e}){
let[t,{dimensions:n}]=[ed(e),Lt()],o=t==="1d"?"30d":"24h",r=Gt({every:t,table:e.name,jobs:[e.name],defaultRange:o,isAudited:e.role!=="viewer"}),l=e.role==="viewer"&&e.columns.some(({name:f})=>f==="dim\
ension"),i=l?Ze("dimension",n)??"all":null,a=[...i?[`dimension=${i}`]:[],...Xo()],p=e.columns.map(({name:f})=>f).filter(f=>f!==e.time&&!(l&&f==="dimension"));return c(Kt,{title:e.name,kind:"Table",timeline:r,
hasFixedPeriod:!0,children:[i&&c("div",{class:"controls wide",children:c(at,{label:"Dimension",options:Tl(n),value:i,onChange:f=>et({dimension:f,split:null})})}),c(vl,{columns:Tl(p),hasComparisons:!0}),
c(td,{table:e,timeline:r,filters:a,defaultSplit:i&&i!=="all"?"value":""}),c(nd,{table:e,timeline:r,filters:a})]})}var rd=[{label:"Table",render:({name:e})=>c(ye,{href:it({view:"tables",table:e}),children:e})},
Oe("Rows",e=>e.rows,ct),{label:"Newest row",render:e=>St(e.newest),isSecondary:!0},{label:"Role",render:e=>e.role,isSecondary:!0}];function hc(){let e=kt("tables",o=>tn("tables",{},o)),t=le("table"),n=e.
data?.find(o=>o.name===t);return n?c(od,{table:n},n.name):c(ne,{children:[c(jt,{title:"Tables"}),c(ie,{title:"Tables that your role can read",isWide:!0,children:[t&&e.data&&c(Rn,{error:new Error(`Ther\
e is no table ${t} that your role can read.`)}),c(Re,{result:e,children:o=>c(Ie,{label:"Tables",columns:rd,rows:o})})]})]})}function _c(e,t,n){let o=e.filter(({start:p})=>p+t<=n);if(o.length===0)return;let r=p=>Math.round((p-o[0].start)/t),l=Array.from({length:r(o.at(-1).start)+1},()=>0);for(let{start:p,bytes:f}of o)l[r(p)]+=
8e3*f/t;let i=p=>{let f;for(let d=0;d+p<=l.length;d++){let b=l.slice(d,d+p).reduce((_,v)=>_+v)/p,g=o[0].start+d*t;(!f||b>f.rate)&&(f={start:g,end:g+p*t,rate:b})}return f},a=l.toSorted((p,f)=>p-f)[Math.
ceil(95*l.length/100)-1];return{peak:i(1),percentile95:a,busyHour:i(36e5/t)}}var Js={down:"Down",up:"Up",both:"Down and up"},gc=8,ld=15,Ys="Unclassified",bc=()=>Ze("direction",Rt(Js))??"down",Yt=(e,t=bc())=>(t==="up"?0:e.bytes_down)+(t==="down"?0:e.bytes_up);function sd({timeline:e}){
let t=ve(e,"subscribers/top",{},!0);if(t.data?.length===0)return null;let n=a=>c(kr,{ratio:It(Yt(a,"both"),Yt(t.data[0],"both")),children:c(ye,{href:it({view:"subscriber",name:a.subscriber}),title:a.subscriber,
children:a.subscriber})}),o=a=>({label:Js[a],isNumber:!0,render:p=>`${p.is_complete?"":"\u2265 "}${ut(Yt(p,a))}`}),r=[{label:"Subscriber",render:n},{label:"Cell or NAS",render:a=>a.cell??a.nas,isSecondary:!0},
o("down"),o("up")],l=["Over the whole hours that overlap the range, without the filters.",t.data?.some(a=>!a.is_complete)&&"\u2265 omits the windows in which a subscriber was not among the 1,000 heaviest."],
i=c(Be,{fileName:"heavy-users.csv",path:"subscribers/top",query:{...e.query,limit:1e3}});return c(ie,{title:"Heavy users",note:l.filter(Boolean).join(" "),tools:i,children:c(Re,{result:t,children:a=>c(
Ie,{label:"Heavy users",columns:r,rows:a,getKey:p=>p.subscriber})})})}function yc(){let[e,t,n,o,r]=[bn(),Xo(),bc(),Ne(),Lt()],l=Gt({every:e,jobs:[`usage_${e}`,...t.length>0?[`traffic_${e}`]:[]]}),{dimensions:i,
dimension:a,result:p}=yl(l),f=new Set(t.map(I=>Ks(I).column)).size>1,d=vr()>(f?2:366)*864e5?"1h":"5m",b=ve(l,"traffic",{every:d,filter:t}),g=ve(l,"traffic",{filter:t}),_=a?{dimension:a,filter:t,by:n===
"both"?"bytes":`bytes_${n}`}:null,v=ve(l,"traffic/top",_&&{..._,limit:ld}),R=v.data?.filter(({value:I})=>I!=="")??[],x=v.data?.find(I=>I.value===""&&Yt(I)>0),P=R.slice(0,gc).map(({value:I})=>I),w=v.data?
{dimension:a,filter:t,series:["",...P.toSorted()]}:null,C=ve(l,"traffic",w),T=I=>po(l,xn(l,I,Ee=>Yt(Ee))),j=(I,Ee,dt)=>({label:I,color:Ee,values:Rr(l,dt)}),O=I=>T(C.data?.filter(Ee=>Ee.value===I)),V=T(
C.data),q=T(g.data).map((I,Ee)=>I===null?null:Math.max(0,I-V[Ee])),W=P.map((I,Ee)=>j(I,nt(Ee),O(I)));(R.length>gc||!a)&&W.push(j(a?"Other":"All","series-other",q)),x&&W.push(j(Ys,"series-none",O("")));
let L=Ot(g.data??[],I=>Yt(I)),E=Ot(l.windows,({seconds:I})=>I),Q=b.data?.map(I=>({start:Date.parse(I.window_start),bytes:Yt(I)})),N=Q&&_c(Q,Wo[d],l.dataEnd),J=I=>I===void 0?Q&&null:ln(I),z=qt(a??"cate\
gory"),ee=It(x?Yt(x):0,L),G=[{label:"Volume",figure:g.data&&ut(L),detail:g.data&&`${ln(It(8*L,E)??0)} on average`},{label:"95th percentile",figure:J(N?.percentile95),detail:`of the rates per ${no[d]}`},
{label:"Busy hour",figure:J(N?.busyHour?.rate),detail:N?.busyHour&&In(N.busyHour.start,N.busyHour.end,o)},{label:"Peak",figure:J(N?.peak.rate),detail:N&&hn(N.peak.start,o)},{label:"Unclassified",figure:v.
data&&g.data&&(ee===null?null:gn(ee)),detail:`of the bytes, by ${z}`}],_e=[{label:z,render:I=>{let Ee=P.indexOf(I.value);return c(kr,{ratio:It(Yt(I),L),children:[c(co,{color:I.value===""?"series-none":
Ee>=0?nt(Ee):"series-other"}),c(ye,{href:Xe({filter:js(`${a}=${I.value}`)}),title:`Show only ${I.value||Ys}`,children:I.value||Ys})]})}},Oe("Share",I=>It(Yt(I),L),gn),Oe("Mean rate",I=>It(8*Yt(I),E),ln,
{isSecondary:!0}),Oe("Volume",I=>Yt(I),ut,{isRanked:!0})],re=c(ne,{children:[c(at,{label:"Direction",options:Object.entries(Js),value:n,onChange:I=>et({direction:I})}),c(Be,{fileName:"traffic.csv",path:"\
traffic",query:{...l.query,...w}})]}),M=a!==void 0||p.data===void 0,K=p.error??g.error??v.error??C.error??b.error,H={data:M?C.data&&g.data:g.data,error:K},ae=Wn(r,"support"),We=[...R,...x?[x]:[]],ge=c(
Be,{fileName:`traffic-by-${a}.csv`,path:"traffic/top",query:{...l.query,..._,limit:Hn}});return c(Kt,{title:"Traffic",timeline:l,children:[c(wl,{dimensions:i,selected:a}),i.length>0&&c(vl,{columns:i.map(
I=>[I,qt(I)])}),c(Uo,{tiles:G}),c(ie,{title:"Bit rate",isWide:!0,tools:re,children:c(Nt,{label:"Bit rate",kind:"stacked",isTall:!0,format:ln,result:H,timeline:l,series:W})}),M&&!v.error&&c(ie,{title:"\
Largest values",isWide:!ae,tools:ge,children:c(Re,{result:v,children:()=>We.length>0?c(Ie,{label:"Largest values",columns:_e,rows:We,getKey:I=>I.value}):c(mt,{children:"No traffic matches."})})}),ae&&
c(sd,{timeline:l})]})}var Zs=[{view:"usage",label:"Usage",role:"viewer",Page:Ju},{view:"traffic",label:"Traffic",role:"viewer",Page:yc},{view:"quality",label:"Quality",role:"viewer",Page:ec},{view:"subscriber",label:"Subsc\
riber",role:"support",Page:pc},{view:"probes",label:"Probes",role:"viewer",Page:qu},{view:"jobs",label:"Jobs",role:"viewer",Page:Hu},{view:"tables",label:"Tables",role:"viewer",Page:hc},{view:"sql",label:"\
SQL",role:"analyst",Page:nc}],wc=()=>Zs.find(({view:e})=>e===le("view"))??Zs[0];function id(){sessionStorage.clear(),location.assign(location.pathname)}function ad(){let e=Lt(),t=[...new Set([Zr,e.timezone,
"UTC",Ne()])].filter(Xr);return c("header",{children:[c("strong",{class:"brand",children:"Tapline"}),c("nav",{"aria-label":"Pages",children:Zs.filter(({role:n})=>Wn(e,n)).map(({view:n,label:o})=>c(ye,
{href:it({view:n}),"aria-current":n===wc().view&&"page",children:o},n))}),c("div",{class:"controls account",children:[c(at,{label:"Time zone",options:t.map(n=>[n,n]),value:Ne(),onChange:n=>et({zone:n})}),
c("span",{class:"muted user",children:[e.user," \xB7 ",e.role]}),cr()&&c("button",{type:"button",onClick:id,children:"Sign out"})]})]})}function ud(){let[e,{label:t,role:n,Page:o}]=[Lt(),wc()],[r,l]=ea(
reportError);return pt(l,[location.search]),!r&&Wn(e,n)?c(o,{}):c("div",{class:"wide",children:[c(jt,{title:t}),c(Rn,{error:r??new Error(`This page needs the role ${n}, and you have ${e.role}.`)})]})}
function cd({onSignIn:e}){return c("form",{class:"panel sign-in",onSubmit:n=>{n.preventDefault(),sa(String(new FormData(n.currentTarget).get("token")).trim()),e()},children:[c(jt,{title:"Sign in to Ta\
pline"}),cr()&&c(Rn,{error:new Error("That token was refused.")}),c("label",{children:[c("span",{children:"Token"}),c("input",{name:"token",type:"password",autocomplete:"current-password",required:!0,
autofocus:!0,pattern:"\\s*[!-~]+\\s*"})]}),c("button",{class:"primary",children:"Sign in"}),c("p",{class:"note",children:"An administrator creates your token with \u201Ctapline-analytics user add\u201D."})]})}
function fd(){ra();let[e,t]=he(0),[n,o]=he(!1);pt(()=>addEventListener(rs,()=>o(!0)),[]);let r=kt(String(e),i=>Tn("me",{},i));pt(()=>scrollTo(0,0),["view","table","name","value"].map(le));let l=()=>{o(
!1),t(e+1)};return n||!r.data?c("main",{children:n?c(cd,{onSignIn:l}):c(Re,{result:r,children:()=>null})}):c(ss.Provider,{value:r.data,children:[c(ad,{}),c("main",{children:c(ud,{})}),c("p",{id:$s,hidden:!0,
children:"Arrow keys move between windows. Shift and an arrow key select, and Enter zooms in."})]})}Hi(c(fd,{}),document.querySelector("#app"));
